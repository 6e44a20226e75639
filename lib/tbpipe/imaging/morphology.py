"""Binary morphology with radii in mm, for anisotropic voxels.

Arrays are indexed right, anterior, superior, with contiguous axial slices. scipy receives their transposes, which
it traverses several times faster.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull

from tbpipe.imaging.resize import Box, find_bounding_box

FloatArray = NDArray[np.float32]
Region = NDArray[np.bool_]
Spacing = NDArray[np.float64]

_IN_PLANE = ndimage.generate_binary_structure(3, 1) & np.array([False, True, False])[:, None, None]


def dilate_by_radius(region: Region, radius_mm: float, spacing_mm: Spacing) -> Region:
    """Return the voxels within `radius_mm` of `region`."""
    # Squared distances are separable by axis. In uint8, and truncated at the radius, this is about thirty times faster
    # than a distance transform. The squared radius is scaled to 126, so that no sum overflows.
    distance = (~region).view(np.uint8) * np.uint8(127)
    for axis, step_mm in enumerate(spacing_mm):
        source = np.moveaxis(distance, axis, 0)
        target = source.copy(order="K")
        for shift in range(1, min(int(radius_mm / step_mm + 1e-6) + 1, len(source))):
            shifted = source + np.uint8(round(126 * (shift * step_mm / radius_mm) ** 2))
            np.minimum(target[shift:], shifted[:-shift], out=target[shift:])
            np.minimum(target[:-shift], shifted[shift:], out=target[:-shift])
        distance = np.moveaxis(target, 0, axis)
    return distance < 127


def erode_by_radius(region: Region, radius_mm: float, spacing_mm: Spacing) -> Region:
    return ~dilate_by_radius(~region, radius_mm, spacing_mm)


def open_by_radius(region: Region, radius_mm: float, spacing_mm: Spacing) -> Region:
    """Return the morphological opening of `region` with a ball of `radius_mm`."""
    return dilate_by_radius(erode_by_radius(region, radius_mm, spacing_mm), radius_mm, spacing_mm)


def close_by_radius(region: Region, radius_mm: float, spacing_mm: Spacing) -> Region:
    """Return the morphological closing of `region` with a ball of `radius_mm`."""
    margins = (radius_mm / spacing_mm).astype(int) + 1
    padded = np.pad(region.T, [(margin, margin) for margin in margins[::-1]]).T
    closed = erode_by_radius(dilate_by_radius(padded, radius_mm, spacing_mm), radius_mm, spacing_mm)
    return closed[tuple(slice(margin, -margin) for margin in margins)]


def get_in_plane_spacing(spacing_mm: Spacing) -> Spacing:
    """Return `spacing_mm` with an infinite slice spacing, which makes the operations above act on each slice."""
    return np.array([*spacing_mm[:2], np.inf])


def label_components(region: Region, by_slice: bool = False) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """Return the connected components' labels, from 1, and their voxel counts by label (0 for the background)."""
    labels, component_count = ndimage.label(region.T, _IN_PLANE if by_slice else None)
    return labels.T, np.bincount(labels[region.T], minlength=component_count + 1)


def compute_component_means(values: NDArray, labels: NDArray[np.int32], sizes: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the mean of `values` in each component, by label."""
    inside = labels.T > 0
    totals = np.bincount(labels.T[inside], np.broadcast_to(values, labels.shape).T[inside], len(sizes))
    return totals / np.maximum(sizes, 1)


def select_components(labels: NDArray[np.int32], is_selected: NDArray[np.bool_]) -> Region:
    """Return the union of the components whose labels are true in `is_selected`."""
    return np.concatenate([[False], is_selected[1:]]).take(labels.T).T


def fill_holes_by_slice(region: Region) -> Region:
    """Return `region` with the holes in each axial slice filled."""
    background_labels, sizes = label_components(~region, by_slice=True)
    is_hole = np.ones(len(sizes), bool)
    is_hole[background_labels[[0, -1]]] = is_hole[background_labels[:, [0, -1]]] = False
    return region | select_components(background_labels, is_hole)


def extend_along_axis(region: Region, axis: int, direction: int) -> Region:
    """Return `region` extended to the array's edge along `axis`, towards higher indices if `direction` is 1."""
    planes = np.moveaxis(region.copy(order="K"), axis, 0)[::direction]
    for index in range(1, len(planes)):
        planes[index] |= planes[index - 1]
    return np.moveaxis(planes[::direction], 0, axis)


def compute_convex_hull(region: Region) -> Region:
    y, z = np.nonzero(region.any(axis=0))
    first = region.argmax(axis=0)[y, z]
    last = len(region) - 1 - region[::-1].argmax(axis=0)[y, z]
    points = np.column_stack([np.concatenate([first, last]), np.tile(y, 2), np.tile(z, 2)])
    if len(points) < 4 or np.linalg.matrix_rank(points - points[0]) < 3:
        return region
    # Each facet bounds every left-right row on one side: a x + b y + c z + d <= 0.
    a, b, c, d = ConvexHull(points).equations.T.astype(np.float32)
    a[np.abs(a) < 1e-6] = 1e-6
    x = np.arange(len(region))[:, None]
    hull = np.zeros_like(region)
    for k in range(z.min(), z.max() + 1):
        bounds = (1e-3 - d - c * k - b * np.arange(region.shape[1], dtype=np.float32)[:, None]) / a
        hull[:, :, k] = (x >= bounds[:, a < 0].max(axis=1)) & (x <= bounds[:, a > 0].min(axis=1))
    return hull


def require_bounding_box(region: NDArray, margins: Sequence[int] = (0, 0, 0)) -> Box:
    """Return `find_bounding_box(region, margins)`, and raise `ValueError` if `region` is empty."""
    box = find_bounding_box(region, margins)
    if box is None:
        raise ValueError("region is empty, so it has no bounding box")
    return box
