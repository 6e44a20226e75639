"""Operations on the boolean arrays of a QC sample. They avoid scipy, which a job with a supplied mask never loads."""

import numpy as np
from numpy.typing import NDArray

Region = NDArray[np.bool_]


def dilate_region(region: Region, axes: tuple[int, ...] = (0, 1, 2)) -> Region:
    """Add the voxels that share a face with the region along `axes`."""
    dilated = region.copy(order="K")
    for axis in axes:
        source = np.moveaxis(region, axis, 0)
        target = np.moveaxis(dilated, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return dilated


def erode_region(region: Region, axes: tuple[int, ...] = (0, 1, 2)) -> Region:
    """Remove the voxels that share a face with the background along `axes`."""
    return ~dilate_region(~region, axes)


def extend_region(region: Region, axis: int, direction: int) -> Region:
    """Add all voxels beyond the region along `axis`, towards higher indices if `direction` is 1 and lower if -1."""
    extended = region.copy(order="K")
    planes = np.moveaxis(extended, axis, 0)[::direction]
    for index in range(1, len(planes)):
        planes[index] |= planes[index - 1]
    return extended


def fill_from_seeds(region: Region, seeds: Region) -> Region:
    """Return the connected components of the region that contain a seed."""
    filled = region & seeds
    voxel_count = 0
    while np.count_nonzero(filled) > voxel_count:
        voxel_count = int(np.count_nonzero(filled))
        filled = dilate_region(filled) & region
    return filled


def compute_profile(region: Region, axis: int) -> NDArray[np.intp]:
    """Count the voxels in each plane along `axis`."""
    return region.sum(axis=tuple(other for other in range(3) if other != axis))


def compute_centroid(region: Region, axis: int) -> float:
    """Return the mean index along `axis` of a region that is not empty."""
    profile = compute_profile(region, axis)
    return float(np.average(np.arange(len(profile)), weights=profile))


def compute_bounds(region: Region, axis: int, trimmed_fraction: float = 0.005) -> tuple[int, int]:
    """Return the first and last index along `axis` of a non-empty region, without outliers at either end."""
    profile = compute_profile(region, axis)
    trimmed_count = trimmed_fraction * profile.sum()
    first = np.argmax(np.cumsum(profile) > trimmed_count)
    last = len(profile) - 1 - np.argmax(np.cumsum(profile[::-1]) > trimmed_count)
    return int(first), int(last)
