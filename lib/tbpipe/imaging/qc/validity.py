"""Which measurement columns each QC flag invalidates."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from tbpipe.imaging.qc.flags import QcFlag
from tbpipe.imaging.scan import SIDES

_SIDE_COMPARISONS = ("balance_pct", "*_asymmetry_*", "*_difference_*", "mediastinal_shift_mm")
_BOTH_LUNGS = ("total_*", "max_*", "involved_pct", "burden_points", "peak_over_blood_hu", *_SIDE_COMPARISONS)
_PLEURA = ("*_fluid_ml", "*_pleural_gap_mm", "burden_points")
_PEAKS = ("*_peak_hu", "peak_over_blood_hu")
_CALCIUM = (*_PEAKS, "*_calcified_ml")
_GAS = ("*_mean_hu", "*_p15_hu", "*_contrast_hu", "*_cavity_ml", "burden_points")
_SIDE_FLAGS = ("lung_missing", "lung_cut_off", "lung_short", "mask_outside_chest", "mask_incomplete")
_ORIENTATION_FLAGS = ("prone", "lateral_decubitus", "upside_down")

_INVALID_COLUMNS: dict[str, tuple[str, ...]] = {
    **{f"{side}_{name}": (f"{side}_*", *_BOTH_LUNGS) for side in SIDES for name in _SIDE_FLAGS},
    # A rotated patient has the sides exchanged, and a mirrored file does not. One scan cannot tell which it is.
    **dict.fromkeys(_ORIENTATION_FLAGS, ("right_*", "left_*", *_SIDE_COMPARISONS, *_PLEURA)),
    "lung_size_implausible": ("*_ml", "*_mm", "*_count", "burden_points"),
    "hu_clipped_bone": _PEAKS,
    "hu_clipped_calcium": _CALCIUM,
    "hu_clipped_tissue": (*_CALCIUM, *_PLEURA, "blood_hu"),
    "hu_clipped_air": _GAS,
    "hu_clipped_lung": (
        *_GAS,
        *("*_median_hu", "*_p95_hu", "density_difference_hu"),
        *("*_ground_glass_ml", "*_nodular_ml", "*_nodule_count", "*_lesion_ml", "involved_pct"),
    ),
}
"""Shell-style patterns of column names, by flag name."""


def is_valid(column: str, flags: Iterable[QcFlag]) -> bool:
    """Tell whether a measurement can be trusted.

    Parameters
    ----------
    column : str
        A column of ``measurements.csv``, such as ``left_dense_ml``.
    flags : iterable of QcFlag
        The flags of the scan.

    Returns
    -------
    bool
        False if any flag invalidates the column. Its value must then be NaN.
    """
    return not any(fnmatchcase(column, pattern) for flag in flags for pattern in _INVALID_COLUMNS[flag.name])


def is_region_valid(side: str, finding: str, flags: Iterable[QcFlag]) -> bool:
    """Tell whether the voxels of a finding can be shown in an overlay.

    This is weaker than `is_valid` for the finding's volume: a wrong voxel size or exchanged sides change the value
    of a column, but not which voxels are lesion.

    Parameters
    ----------
    side : {"right", "left"}
        The label of the lung in the mask.
    finding : str
        The name of a map, such as ``dense``.
    flags : iterable of QcFlag
        The flags of the scan.
    """
    relevant_flags = [flag for flag in flags if flag.name != "lung_size_implausible"]
    return any(is_valid(f"{prefix}_{finding}_ml", relevant_flags) for prefix in (side, "total"))
