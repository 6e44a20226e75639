"""Cavities: gas in the lung that a wall separates from the aerated lung and from the airways."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tbpipe.imaging.measurements.lung import Lung
from tbpipe.imaging.measurements.sampling import DIRECTIONS, interpolate_points
from tbpipe.imaging.morphology import (
    Region,
    compute_component_means,
    dilate_by_radius,
    erode_by_radius,
    label_components,
)

GAS_HU = -850
LUMEN_HU = -475
"""Halfway between gas and tissue."""
THRESHOLDS_HU = (-250, LUMEN_HU, -650, GAS_HU)
"""The thresholds for candidates. A wall that is thin, or thinner than a slice, blurs to far below tissue density."""
BRONCHUS_RADIUS_MM = 2
"""A cavity may drain through a bronchus of this radius and still count as closed."""
WALL_MM = 9
"""The search distance for the wall, from the gas."""


class _CavityCriteria(NamedTuple):
    """The thresholds that a gas component must reach to be a cavity."""

    min_width_mm: float
    """A narrower component may be a bronchus whose ends are lost to partial volume."""
    min_wall_fraction: float
    """The fraction of the wall outside the lung's rim. A recess or a main bronchus has an extrapulmonary wall."""
    min_wall_contrast_hu: float


_PERIPHERAL_CRITERIA = _CavityCriteria(6.5, 0.6, 400)
_HILAR_CRITERIA = _CavityCriteria(10, 0.9, 600)


@dataclass(frozen=True, eq=False)
class Cavities:
    lumens: Region
    walls: Region
    wall_contrast_hu: float
    """The maximum over all candidates of the wall's 25th percentile minus the gas's median. 0 without candidates."""


def find_cavities(lung: Lung, dense: Region) -> Cavities:
    """Find the cavities of one lung. Its `dense` lesions count as wall even in the rim."""
    lung_tissue = lung.core | dense
    seeds = np.zeros_like(lung.inside)
    max_contrast_hu = 0.0
    for threshold_hu in THRESHOLDS_HU:
        for voxels in _iterate_gas_components(lung, threshold_hu):
            criteria = (
                _HILAR_CRITERIA if lung.near_hilum[tuple(voxels.mean(axis=0).astype(int))] else _PERIPHERAL_CRITERIA
            )
            contrast_hu = _measure_wall_contrast_hu(lung, lung_tissue, voxels, threshold_hu, criteria)
            seeds[tuple(voxels.T)] |= contrast_hu >= criteria.min_wall_contrast_hu
            max_contrast_hu = max(max_contrast_hu, contrast_hu)
    # The dilation reverses the erosion that disconnected the bronchi.
    lumens = dilate_by_radius(seeds, BRONCHUS_RADIUS_MM + 1.2, lung.spacing_mm) & (lung.hu < LUMEN_HU)
    walls = dilate_by_radius(lumens, WALL_MM, lung.spacing_mm) & (lung.hu >= LUMEN_HU) & lung.inside
    return Cavities(lumens, walls, max_contrast_hu)


def _iterate_gas_components(lung: Lung, threshold_hu: float) -> Iterator[NDArray[np.intp]]:
    """Yield the indices (voxel, axis) of each mostly gaseous component, except the aerated lung and the airways."""
    labels, sizes = label_components(erode_by_radius(lung.hu < threshold_hu, BRONCHUS_RADIUS_MM, lung.spacing_mm))
    inside_fraction, gas_fraction = (
        compute_component_means(region, labels, sizes) for region in (lung.inside, lung.hu < GAS_HU)
    )
    has_valid_size = (sizes > 3) & (sizes < 0.5 * np.count_nonzero(lung.inside))
    boxes = ndimage.find_objects(labels.T)
    for label in np.flatnonzero(has_valid_size & (inside_fraction > 0.8) & (gas_fraction > 0.5)):
        box = boxes[label - 1][::-1]
        yield np.argwhere(labels[box] == label) + np.array([extent.start for extent in box])


def _measure_wall_contrast_hu(
    lung: Lung, lung_tissue: Region, voxels: NDArray[np.intp], threshold_hu: float, criteria: _CavityCriteria
) -> float:
    """Measure the wall contrast along radial rays. Return 0 for a narrow component or an extrapulmonary wall."""
    center = voxels.mean(axis=0)
    offsets_mm = (voxels[:: len(voxels) // 5000 + 1] - center) * lung.spacing_mm
    # Slices may be thicker than the component is wide, so its width is measured in the axial plane.
    axial_directions = DIRECTIONS[:, :2] / np.linalg.norm(DIRECTIONS[:, :2], axis=1, keepdims=True)
    width_mm = np.ptp(offsets_mm[:, :2] @ axial_directions.T, axis=0).min() + 2 * BRONCHUS_RADIUS_MM
    if width_mm < criteria.min_width_mm:
        return 0

    extents_mm = (offsets_mm @ DIRECTIONS.T).max(axis=0)
    rays = center + DIRECTIONS[:, None] * (extents_mm[:, None] + np.arange(WALL_MM + 1))[..., None] / lung.spacing_mm
    hu = interpolate_points(lung.hu, rays)
    wall_indices = np.minimum((hu > max(threshold_hu, -650)).argmax(axis=1) + 2, WALL_MM)
    wall_fraction = interpolate_points(lung_tissue.view(np.uint8), rays[np.arange(len(rays)), wall_indices]).mean()
    if wall_fraction < criteria.min_wall_fraction:
        return 0
    return float(np.percentile(hu.max(axis=1), 25) - np.median(lung.hu[tuple(voxels.T)]))
