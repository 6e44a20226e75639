"""All measurements of one scan, and the regions that they measure. `docs/measurements.md` describes each column."""

import numpy as np

from tbpipe.imaging.chest_network import classify_tissues
from tbpipe.imaging.measurements.calcium import measure_blood_hu
from tbpipe.imaging.measurements.fluid import find_fluid
from tbpipe.imaging.measurements.grid import Grid
from tbpipe.imaging.measurements.lesions import LESION_TYPES, Lesion, list_lesions
from tbpipe.imaging.measurements.opacities import threshold_opacity
from tbpipe.imaging.measurements.shape import measure_mediastinal_shift_mm
from tbpipe.imaging.measurements.side import FINDINGS, MEASUREMENTS, Side, examine_side
from tbpipe.imaging.morphology import Region
from tbpipe.imaging.qc.detection import find_qc_flags
from tbpipe.imaging.qc.validity import is_region_valid, is_valid
from tbpipe.imaging.scan import LEFT, RIGHT, SIDES, Mask, Scan

SUM_MEASUREMENTS = ("volume_ml", *(f"{finding}_ml" for finding in FINDINGS), "lesion_ml", "nodule_count")
MAX_MEASUREMENTS = ("cavity_wall_contrast_hu", "peak_hu", "pleural_gap_mm", "mean_pleural_gap_mm")
NORMAL_BALANCE_PCT = 55
NORMAL_DOME_DIFFERENCE_MM = 10
"""The liver raises the right dome above the left."""
MAX_POINTS_PER_SIDE = 2.5


def measure_lungs(scan: Scan, mask: Mask) -> dict[str, float]:
    """Measure both lungs of a scan.

    Parameters
    ----------
    scan : Scan
        A chest CT.
    mask : ndarray of uint8, with the shape of ``scan.hu``
        From `read_mask` or `segment_lungs`: 1 in the right lung and 2 in the left.

    Returns
    -------
    dict of str to float
        The same columns in the same order for every scan. A value that is undefined or invalid is NaN.
    """
    return Examination(scan, mask).measurements()


class Examination:
    """The measurements of one scan, with the regions and the individual lesions that they derive from.

    Parameters
    ----------
    scan : Scan
        A chest CT.
    mask : ndarray of uint8, with the shape of ``scan.hu``
        From `read_mask` or `segment_lungs`: 1 in the right lung and 2 in the left.

    Attributes
    ----------
    qc_flags : tuple of QcFlag
        Why some measurements are NaN. Empty for an ordinary scan.
    """

    def __init__(self, scan: Scan, mask: Mask) -> None:
        self.qc_flags = find_qc_flags(scan, mask)
        self._scan = scan
        self._grid = grid = Grid.from_scan(scan, mask)
        self._blood_hu = measure_blood_hu(grid)
        tissues = classify_tissues(scan)
        opacity = threshold_opacity(
            tissues.resample("opacity", grid.box, grid.hu.shape), grid.mask, tissues.reference_hu
        )
        fluid = find_fluid(grid, tissues.resample("fluid", grid.box, grid.hu.shape))
        self._sides = [examine_side(grid, label, self._blood_hu, opacity, fluid[label]) for label in (RIGHT, LEFT)]

    def measurements(self) -> dict[str, float]:
        """Compute the value of each column, as `measure_lungs` does.

        Returns
        -------
        dict of str to float
            The same columns in the same order for every scan. A value that is undefined or invalid is NaN.
        """
        right, left = self._sides
        values = {
            f"{side_name}_{name}": side.values[name]
            for side_name, side in zip(SIDES, self._sides, strict=True)
            for name in MEASUREMENTS
        }
        values |= {f"total_{name}": right.values[name] + left.values[name] for name in SUM_MEASUREMENTS}
        values |= {f"max_{name}": np.fmax(right.values[name], left.values[name]) for name in MAX_MEASUREMENTS}
        values |= _compare_sides(right, left)
        values |= {
            "mediastinal_shift_mm": measure_mediastinal_shift_mm(self._grid),
            "involved_pct": _compute_percentage(values["total_lesion_ml"], values["total_volume_ml"]),
            "burden_points": _compute_burden_points(right) + _compute_burden_points(left),
            "blood_hu": self._blood_hu,
            "peak_over_blood_hu": values["max_peak_hu"] - self._blood_hu,
        }
        return {name: float(value) if is_valid(name, self.qc_flags) else np.nan for name, value in values.items()}

    def lesions(self) -> list[Lesion]:
        """List each cavity, nodule and calcification that no QC flag invalidates.

        Returns
        -------
        list of Lesion
            Grouped by type, and sorted by descending volume within each type.
        """
        return [
            lesion
            for finding in LESION_TYPES
            for lesion in sorted(
                (
                    lesion
                    for name, side in zip(SIDES, self._sides, strict=True)
                    if is_valid(f"{name}_{finding}_ml", self.qc_flags)
                    for lesion in list_lesions(self._scan, self._grid, name, side, finding)
                ),
                key=lambda lesion: -lesion.volume_ml,
            )
        ]

    def regions(self) -> dict[str, Region]:
        """Resample the voxels that each finding's volume counts to the scan's grid.

        Returns
        -------
        dict of str to ndarray of bool
            By finding, with the shape and axis order of ``scan.hu``. A side that a QC flag invalidates is omitted, and
            so is a finding that is invalid on both sides.
        """
        regions = {}
        for finding in FINDINGS:
            sides = zip(SIDES, self._sides, strict=True)
            if side_regions := [
                side.regions[finding] for name, side in sides if is_region_valid(name, finding, self.qc_flags)
            ]:
                regions[finding] = self._grid.resample_to_scan(side_regions[0] | side_regions[-1], self._scan.hu.shape)
        return regions


def _compare_sides(right: Side, left: Side) -> dict[str, float]:
    """Return right-minus-left differences, and absolute deviations from normal for targets without a side."""
    balance_pct = _compute_percentage(right.values["volume_ml"], right.values["volume_ml"] + left.values["volume_ml"])
    return {
        "balance_pct": balance_pct,
        "volume_asymmetry_pct": abs(balance_pct - NORMAL_BALANCE_PCT),
        "dome_difference_mm": right.dome_mm - left.dome_mm,
        "dome_asymmetry_mm": abs(right.dome_mm - left.dome_mm - NORMAL_DOME_DIFFERENCE_MM),
        "recess_difference_mm": right.recess_mm - left.recess_mm,
        "density_difference_hu": right.values["median_hu"] - left.values["median_hu"],
    }


def _compute_burden_points(side: Side) -> float:
    """Score the fraction of one side that lesions and fluid occupy.

    Points for each kind of finding would not be monotonic: consolidation hides the cavities and the fluid in it.
    """
    lesion_ml, fluid_ml, volume_ml = (side.values[name] for name in ("lesion_ml", "fluid_ml", "volume_ml"))
    return MAX_POINTS_PER_SIDE * np.sqrt((lesion_ml + fluid_ml) / (volume_ml + fluid_ml))


def _compute_percentage(numerator: float, denominator: float) -> float:
    return 100 * numerator / denominator if denominator else np.nan
