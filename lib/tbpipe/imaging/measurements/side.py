"""The findings and measurements of one side of the chest."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.measurements.calcium import find_calcium
from tbpipe.imaging.measurements.cavities import find_cavities
from tbpipe.imaging.measurements.grid import Grid
from tbpipe.imaging.measurements.lung import ZONES, Lung, compute_profile_bounds, fill_mask_gaps
from tbpipe.imaging.measurements.nodules import detect_blobs, find_nodules
from tbpipe.imaging.measurements.opacities import find_opacities
from tbpipe.imaging.measurements.pleura import measure_pleural_gap_mm
from tbpipe.imaging.measurements.shape import find_dome_slice
from tbpipe.imaging.morphology import Region, dilate_by_radius, require_bounding_box
from tbpipe.imaging.scan import AERATED_HU, RIGHT

FINDINGS = ("ground_glass", "dense", "nodular", "cavity", "calcified", "fluid")
"""Each has a region and a volume. They may overlap: a large nodule is also dense."""
MEASUREMENTS = (
    *("volume_ml", "height_mm", "mean_hu", "p15_hu", "median_hu", "p95_hu"),
    *(f"{finding}_ml" for finding in (*FINDINGS, "lesion")),
    *(f"{zone}_{name}" for zone in ZONES for name in ("volume_ml", "mean_hu", "dense_ml", "lesion_ml")),
    *("nodule_count", "nodule_contrast_hu", "small_nodules_contrast_hu"),
    *("cavity_wall_contrast_hu", "peak_hu", "pleural_gap_mm", "mean_pleural_gap_mm"),
)


@dataclass(frozen=True, eq=False)
class Side:
    values: dict[str, float]
    """For each of `MEASUREMENTS`."""
    regions: dict[str, Region]
    """For each of `FINDINGS`, on the grid."""
    inside: Region
    """The lung on the grid, with the gaps in its mask closed."""
    dome_mm: float = np.nan
    """The height of the diaphragm's dome above the grid's lowest slice."""
    recess_mm: float = np.nan
    """The same for the lung's lowest point."""


def examine_side(grid: Grid, label: int, blood_hu: float, opacity: Region, fluid: Region) -> Side:
    """Measure the lung with this mask `label`. The network's `opacity` and that side's `fluid` are on `grid`."""
    regions = {finding: np.zeros_like(grid.mask, dtype=bool) for finding in FINDINGS}
    lung_region = np.zeros_like(fluid)
    lateral = np.s_[:: 1 if label == RIGHT else -1]
    hu = grid.hu[lateral]
    mask = (grid.mask[lateral] == label) & ~fluid[lateral]
    if not mask.any():
        return Side(dict.fromkeys(MEASUREMENTS, np.nan), regions, lung_region)

    # The margin includes the outer parts of bones and vessels that enter the mask.
    box = require_bounding_box(mask, np.ceil(8 / grid.spacing_mm).astype(int).tolist())
    # Some masks contain an effusion. Neither it nor its partial-volume edge is a lesion of the lung.
    effusion = dilate_by_radius(fluid[lateral][box], 3, grid.spacing_mm) & (hu[box] > AERATED_HU)
    inside = fill_mask_gaps(mask[box], grid.spacing_mm) & ~effusion
    if not inside.any():
        return Side(dict.fromkeys(MEASUREMENTS, np.nan), regions, lung_region)
    lung = Lung(np.asfortranarray(hu[box]), inside, grid.spacing_mm, grid.voxel_ml)
    lung_region[lateral][box] = inside

    gap_mm, mean_gap_mm = measure_pleural_gap_mm(hu, mask, grid.spacing_mm)
    dense, ground_glass = find_opacities(lung, opacity[lateral][box])
    blobs_by_scale = detect_blobs(lung)
    cavities = find_cavities(lung, dense)
    calcium = find_calcium(lung, blood_hu)
    nodular, nodule_count = find_nodules(lung, blobs_by_scale)
    lung_regions = {
        "ground_glass": ground_glass & ~cavities.lumens,
        "dense": dense,
        "nodular": nodular,
        "cavity": cavities.lumens,
        "calcified": calcium.region,
    }
    regions["fluid"] = fluid
    for finding, region in lung_regions.items():
        regions[finding][lateral][box] = region
    lesions = ground_glass | dense | nodular | cavities.lumens | cavities.walls | calcium.region

    base, apex = compute_profile_bounds(lung.slice_ml)
    values = {
        "volume_ml": lung.compute_volume_ml(inside),
        "height_mm": (apex - base) * grid.spacing_mm[2],
        **_measure_density(lung),
        **{f"{finding}_ml": lung.compute_volume_ml(region) for finding, region in regions.items()},
        "lesion_ml": lung.compute_volume_ml(lesions),
        **_measure_zones(lung, dense, lesions),
        "nodule_count": nodule_count,
        "nodule_contrast_hu": max(blobs.compute_top_contrast_hu(1) for blobs in blobs_by_scale),
        "small_nodules_contrast_hu": blobs_by_scale[0].compute_top_contrast_hu(3),
        "cavity_wall_contrast_hu": cavities.wall_contrast_hu,
        "peak_hu": calcium.peak_hu,
        "pleural_gap_mm": gap_mm,
        "mean_pleural_gap_mm": mean_gap_mm,
    }
    dome_mm, recess_mm = (box[2].start + np.array([find_dome_slice(lung), base])) * grid.spacing_mm[2]
    return Side(values, regions, lung_region, dome_mm, recess_mm)


def _measure_density(lung: Lung) -> dict[str, float]:
    hu = lung.smooth_hu[lung.core]
    p15, median, p95 = np.percentile(hu, (15, 50, 95))
    return {"mean_hu": hu.mean(dtype=float), "p15_hu": p15, "median_hu": median, "p95_hu": p95}


def _measure_zones(lung: Lung, dense: Region, lesions: Region) -> dict[str, float]:
    def sum_by_zone(values: NDArray) -> NDArray[np.float64]:
        return lung.zone_weights @ values.sum(axis=(0, 1), dtype=float)

    core_counts = sum_by_zone(lung.core)
    columns = {
        "volume_ml": sum_by_zone(lung.inside) * lung.voxel_ml,
        "mean_hu": sum_by_zone(lung.smooth_hu * lung.core) / np.where(core_counts > 0, core_counts, np.nan),
        "dense_ml": sum_by_zone(dense) * lung.voxel_ml,
        "lesion_ml": sum_by_zone(lesions) * lung.voxel_ml,
    }
    return {f"{zone}_{name}": column[index] for name, column in columns.items() for index, zone in enumerate(ZONES)}
