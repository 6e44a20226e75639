"""Mapping an attention network's patch weights back onto the scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.resize import Box, quantize_to_uint8, resize_array
from tbpipe.imaging.scan import LEFT, RIGHT, SIDES, Mask, Scan
from tbpipe.imaging.slabs import Axis, compute_placement, get_pixel_size_mm, get_slice_view
from tbpipe.views.tiles import TileGrid, find_tile_box

MAX_KEY_SLICES = 3
MIN_SLAB_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class Attention:
    view: TileGrid
    weights: NDArray[np.float32]
    """(side, slab, y, x), with a sum of one."""


@dataclass(frozen=True, eq=False)
class KeySlice:
    axis: Axis
    index: int
    """Along that axis of `Scan.hu`."""
    score: float
    """With a heat map, the slab's attention weight. Without, the network's probability for the slice."""
    heat: NDArray[np.float32] | None = None
    """The weight of the patch at each pixel, as (row, column) of `get_slice_view`."""


@dataclass(frozen=True, eq=False)
class Peak:
    """The patch with the highest weight."""

    voxel: tuple[int, int, int]
    side: str
    weight: float


def find_key_slices(scan: Scan, mask: Mask, attention: Attention) -> tuple[list[KeySlice], Peak]:
    """Return a slice of the slab with the peak and of the slabs with the highest weights, and the peak."""
    view = attention.view
    weights = attention.weights
    side, first, *_ = np.unravel_index(weights.argmax(), weights.shape)
    slabs = view.select_slabs(mask)
    slab_weights = weights.sum(axis=(0, 2, 3))
    # By the slices behind them, since a short scan repeats slabs.
    ranked = {slabs[first]: int(first)}
    for slab in np.argsort(-slab_weights, kind="stable")[: np.sum(slab_weights >= MIN_SLAB_WEIGHT)]:
        ranked.setdefault(slabs[slab], int(slab))
    slices = []
    boxes = [find_tile_box(scan, mask, label) for label in (RIGHT, LEFT)]
    for slice_range, slab in list(ranked.items())[:MAX_KEY_SLICES]:
        heat = _map_slab(scan, boxes, view, weights[:, slab])
        slab_weight = sum(total for other, total in zip(slabs, slab_weights, strict=True) if other == slice_range)
        slices.append(KeySlice("axial", _find_densest_slice(scan, mask, slice_range, heat), float(slab_weight), heat))
    assert slices[0].heat is not None
    row, column = np.unravel_index(slices[0].heat.argmax(), slices[0].heat.shape)
    voxel = len(mask) - 1 - int(column), mask.shape[1] - 1 - int(row), slices[0].index
    return slices, Peak(voxel, SIDES[side], float(weights.max()))


def compute_heatmap_volume(scan: Scan, mask: Mask, attention: Attention) -> NDArray[np.uint8]:
    """Map `attention` onto the grid of `Scan.hu`, scaled so that its maximum is 255."""
    slabs = attention.view.select_slabs(mask)
    boxes = [find_tile_box(scan, mask, label) for label in (RIGHT, LEFT)]
    planes: dict[range, NDArray[np.float32]] = {}
    for slab_index, slice_range in enumerate(slabs):
        # A short scan repeats slabs.
        heat = _map_slab(scan, boxes, attention.view, attention.weights[:, slab_index])
        planes[slice_range] = np.maximum(heat, planes.get(slice_range, heat))
    max_heat = max(1e-30, *(float(heat.max()) for heat in planes.values()))
    volume = np.zeros(mask.shape, np.uint8, order="F")
    for slice_range, heat in planes.items():
        get_slice_view(volume, "axial")[slice_range.start : slice_range.stop] = quantize_to_uint8(heat / max_heat)
    return volume


def _map_slab(
    scan: Scan, boxes: Sequence[Box | None], view: TileGrid, patches: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Map one slab's `patches` (side, y, x) onto an axial slice. `boxes` holds each side's `find_tile_box`."""
    right, left = (_map_tile(scan, boxes[side - 1], view, side, patches[side - 1]) for side in (RIGHT, LEFT))
    return np.maximum(right, left)


def _map_tile(
    scan: Scan, box: Box | None, view: TileGrid, side: int, patches: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Invert `TileGrid.render_tiles` for one tile's grid of patches: the field of view, the mirroring and the crop."""
    plane = np.zeros((*scan.hu.shape[:2], 1), dtype=np.float32, order="F")
    if box is not None:
        (window,) = get_slice_view(plane[box], "axial")
        extent_mm = window.shape * get_pixel_size_mm(scan.spacing_mm, "axial")
        tile = resize_array(patches, view.shape)[*compute_placement(extent_mm, view.field_mm, view.shape)]
        window[:] = resize_array(tile[:, ::-1] if side == RIGHT else tile, window.shape)
    return get_slice_view(plane, "axial")[0]


def _find_densest_slice(scan: Scan, mask: Mask, slice_range: range, heat: NDArray[np.float32]) -> int:
    """Return the slab's slice in which the lung under the heat is densest. The middle one could miss a small lesion."""
    hu, lungs = (get_slice_view(volume, "axial")[slice_range.start : slice_range.stop] for volume in (scan.hu, mask))
    weights = (lungs > 0) * (heat / heat.max(initial=1e-30)) ** 2
    covered = weights.sum(axis=(1, 2))
    density = (weights * hu).sum(axis=(1, 2)) / np.maximum(covered, 1e-9)
    return slice_range[int(np.where(covered >= covered.max() / 2, density, -np.inf).argmax())]
