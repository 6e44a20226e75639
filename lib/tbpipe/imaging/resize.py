"""Bounding boxes, resampling and intensity windowing of arrays."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Box = tuple[slice, ...]
_BLOCK_SIZE = 16


def find_bounding_box(region: NDArray, margin: Sequence[int] = (0, 0, 0)) -> Box | None:
    """Return the bounding box of the nonzero voxels of `region`, padded by `margin`, or None if there are none."""
    footprint = region.max(axis=2, initial=0)  # For uint8 masks, `max` is faster than `any`.
    if not footprint.any():
        return None
    profiles = footprint.any(1), footprint.any(0), region.any(axis=(0, 1))
    box = []
    for profile, axis_margin in zip(profiles, margin, strict=True):
        occupied = np.flatnonzero(profile)
        box.append(
            slice(max(int(occupied[0]) - axis_margin, 0), min(int(occupied[-1]) + 1 + axis_margin, profile.size))
        )
    return tuple(box)


def resize_array(array: NDArray[np.floating], shape: Sequence[int]) -> NDArray[np.float32]:
    """Resize the last axes to `shape`, with linear interpolation when upsampling and antialiasing when downsampling."""
    return resample_axes(array, shape, _compute_triangle_weights)


def resample_axes(
    array: NDArray, shape: Sequence[int], compute_weights: Callable[[int, int], NDArray[np.float32]]
) -> NDArray[np.float32]:
    """Resample the last axes to `shape`. `compute_weights(old, new)` returns a banded matrix of shape (old, new)."""
    result = np.ascontiguousarray(array, dtype=np.float32)
    sizes = dict(enumerate(shape, start=array.ndim - len(shape)))
    for axis in sorted(sizes, key=lambda axis: sizes[axis] / array.shape[axis]):  # Strongest downsampling first.
        result = _resize_axis(result, axis, compute_weights(result.shape[axis], sizes[axis]))
    return result


def offset_surface(region: NDArray[np.bool_], voxels: Sequence[int]) -> NDArray[np.bool_]:
    """Dilate `region` by `voxels[axis]` voxels along each axis, or erode it where that count is negative."""
    result = region.copy(order="K")
    for axis, steps in enumerate(voxels):
        combine = np.logical_or if steps > 0 else np.logical_and
        planes = np.moveaxis(result, axis, 0)
        for _ in range(abs(steps)):
            pairs = combine(planes[1:], planes[:-1])
            planes[1:] = pairs
            combine(planes[:-1], pairs, out=planes[:-1])
    return result


def apply_window(hu: NDArray[np.floating], window: tuple[float, float]) -> NDArray[np.float32]:
    low, high = window
    scaled = np.subtract(hu, low, dtype=np.float32)
    scaled /= max(high - low, 1e-6)
    return np.clip(scaled, 0, 1, out=scaled)


def quantize_to_uint8(values: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Scale `values` from 0-1 to 0-255, the storage format of views."""
    return np.rint(values * 255).astype(np.uint8)


def _resize_axis(array: NDArray[np.float32], axis: int, weights: NDArray[np.float32]) -> NDArray[np.float32]:
    size = weights.shape[1]
    result = np.empty((*array.shape[:axis], size, *array.shape[axis + 1 :]), np.float32)
    outer_size = math.prod(array.shape[:axis])
    inner_size = math.prod(array.shape[axis + 1 :])
    source = array.reshape(outer_size, len(weights), inner_size)
    target = result.reshape(outer_size, size, inner_size)
    # `weights` is banded, so each block of output samples depends on a narrow range of input samples.
    for start in range(0, size, _BLOCK_SIZE):
        output_range = slice(start, start + _BLOCK_SIZE)
        first, last = np.flatnonzero(weights[:, output_range].any(axis=1))[[0, -1]]
        input_range = slice(first, last + 1)
        if inner_size == 1:
            np.matmul(source[:, input_range, 0], weights[input_range, output_range], out=target[:, output_range, 0])
        else:
            np.matmul(weights[input_range, output_range].T, source[:, input_range], out=target[:, output_range])
    return result


def _compute_triangle_weights(input_size: int, output_size: int) -> NDArray[np.float32]:
    """Return weights of shape (input_size, output_size): a triangle filter with the width of the coarser grid."""
    step = input_size / output_size
    distance = np.abs(np.arange(input_size)[:, None] + 0.5 - (np.arange(output_size) + 0.5) * step)
    weights = np.maximum(1 - distance / max(step, 1), 0)
    return (weights / weights.sum(0)).astype(np.float32)
