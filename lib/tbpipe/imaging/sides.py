"""Separation of the right and left lung by position. Arrays are indexed right, anterior, superior."""

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.body import SAMPLE_MM, find_midline
from tbpipe.imaging.morphology import (
    Region,
    compute_component_means,
    label_components,
    require_bounding_box,
    select_components,
)
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan
from tbpipe.io.geometry import compute_sampling_index

_SEAM_RESOLUTION_MM = 1.5
_MAX_SEAM_OFFSET_MM = 80
"""The seam's maximum distance from the midline. It allows for a shrunken lung, which the other expands into."""
_OFFSET_COST = 0.001
"""Per mm from the midline, relative to a cost of 1 for crossing aerated lung."""
_LATERAL_STEP_COST = 0.1
"""Per lateral step. It keeps the seam straight where it must cross lung."""


def split_sides(lungs: Region, scan: Scan) -> Mask:
    """Label each voxel of `lungs` by its side of a seam. The lungs may touch, or one may be missing."""
    strides = compute_sampling_index(scan.spacing_mm, SAMPLE_MM)
    midline_index = find_midline(scan.hu[strides], lungs[strides]) * strides[0].step
    mask = np.zeros(lungs.shape, np.uint8, order="F")
    box = require_bounding_box(lungs)
    mask[box] = split_along_seam(
        np.asfortranarray(lungs[box]), scan.hu[box], midline_index - box[0].start, scan.spacing_mm[0]
    )
    return mask


def split_along_seam(lungs: Region, hu: NDArray, midline_index: float, step_mm: float, solid_cost: float = 0.4) -> Mask:
    """Label each voxel of `lungs` by its side of the minimum-cost seam in its slice.

    `midline_index` is the left-right index of the body's midline, and `step_mm` the voxel width.
    Crossing aerated lung costs 1, and crossing airless lung `solid_cost`.
    """
    stride = max(1, round(_SEAM_RESOLUTION_MM / step_mm))
    columns = np.arange(-_MAX_SEAM_OFFSET_MM, _MAX_SEAM_OFFSET_MM, stride * step_mm) / step_mm + midline_index
    columns = np.floor(columns + 0.5).astype(int)
    # The seam may pass outside the array, for example if the array contains a single lung.
    is_in_bounds = (columns >= 0) & (columns < len(lungs))
    band = columns.clip(0, len(lungs) - 1), slice(None, None, stride)
    # Where the lungs touch, the pleura between them is a little denser than they are.
    cost = (lungs[band] & is_in_bounds[:, None, None]) * np.clip((-250 - hu[band]) / 650, solid_cost, 1)
    cost += (_OFFSET_COST * step_mm * np.abs(columns - midline_index))[:, None, None]
    seam = columns[_find_min_cost_seam(cost)].repeat(stride, axis=0)[: lungs.shape[1]]
    is_right = (np.arange(len(lungs)) > seam.T[:, :, None]).T

    # Slices have independent seams, so a 3D component that is almost entirely on one side is assigned to it whole.
    labels, sizes = label_components(lungs)
    right_fraction = compute_component_means(is_right, labels, sizes)
    is_right = select_components(labels, right_fraction > 0.97) | is_right & select_components(
        labels, right_fraction > 0.03
    )
    return is_right * np.uint8(RIGHT) + (lungs & ~is_right) * np.uint8(LEFT)


def _find_min_cost_seam(cost: NDArray) -> NDArray[np.intp]:
    """Return the left-right index of the minimum-cost posterior-anterior path, with shape (row, slice)."""
    # Each row is repeated, so that the seam can deviate by more than 45 degrees around a bulging lung.
    rows = np.ascontiguousarray(cost.transpose(1, 0, 2)).repeat(2, axis=0)
    cumulative_cost = np.pad(rows, ((0, 0), (1, 1), (0, 0)), constant_values=np.inf)
    for row in range(1, len(cumulative_cost)):
        previous_row = cumulative_cost[row - 1]
        cumulative_cost[row, 1:-1] += np.minimum(
            previous_row[1:-1], np.minimum(previous_row[:-2], previous_row[2:]) + _LATERAL_STEP_COST
        )

    slice_indices = np.arange(cost.shape[2])
    steps = np.array([[0], [-1], [1]])
    seam = np.empty((len(cumulative_cost), len(slice_indices)), np.intp)
    seam[-1] = cumulative_cost[-1].argmin(axis=0)
    for row in range(len(cumulative_cost) - 2, -1, -1):
        candidates = seam[row + 1] + steps
        seam[row] = candidates[
            (cumulative_cost[row, candidates, slice_indices] + _LATERAL_STEP_COST * np.abs(steps)).argmin(axis=0),
            slice_indices,
        ]
    return seam[::2] - 1
