"""One cube per lung."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from tbpipe.imaging.resize import Box, apply_window, find_bounding_box, quantize_to_uint8, resize_array
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan
from tbpipe.settings import Window
from tbpipe.views.base import View

Split = Literal["mask", "midline"]
WINDOW_HU = (-1024.0, 200.0)


class CropView(View):
    """`lung_crops` as uint8, with shape ``(2, size, size, size)``. Its settings are that function's parameters."""

    size: PositiveInt = 128
    split: Split = "mask"
    window_hu: Window | None = WINDOW_HU

    def compute(self, scan: Scan, mask: Mask) -> NDArray:
        return np.ascontiguousarray(quantize_to_uint8(lung_crops(scan, mask, self.size, self.split, self.window_hu)))


class SizedCropView(CropView):
    """One record per side: its crop as ``voxels``, and as ``extent_mm`` the lung's size, which resizing discards."""

    def compute(self, scan: Scan, mask: Mask) -> NDArray:
        records = np.empty(2, [("voxels", np.uint8, (self.size,) * 3), ("extent_mm", np.float32, 3)])
        records["voxels"] = super().compute(scan, mask)
        records["extent_mm"] = compute_lung_extents_mm(scan, mask)
        return records


def lung_crops(
    scan: Scan, mask: Mask, size: int = 128, split: Split = "mask", window_hu: tuple[float, float] | None = WINDOW_HU
) -> NDArray[np.float32]:
    """Crop each lung and resize it to a cube.

    Parameters
    ----------
    scan : Scan
        From `read_scan`.
    mask : ndarray of uint8
        From `read_mask` or `segment_lungs`.
    size : int
        The cube's edge in voxels.
    split : {"mask", "midline"}
        A box around each lung, or each half of the image as in the autoencoder paper.
    window_hu : tuple of float, optional
        The densities that map to 0 and 1. None scales each crop by its own range, as the paper does.

    Returns
    -------
    ndarray of float32, shape (2, size, size, size)
        The mirrored right lung and the left lung, in 0-1 and zero outside the mask. The spatial axes run medial,
        anterior and superior.
    """
    # x runs fastest in memory, as in a scan. Reordering the voxels would take as long as resizing them.
    crops = np.zeros((2, size, size, size), dtype=np.float32).transpose(0, 3, 2, 1)
    for side in (RIGHT, LEFT):
        box = find_bounding_box(mask == side) if split == "mask" else _get_half_box(scan, side)
        if box is None:
            continue
        hu = scan.hu[box]
        values = apply_window(hu, window_hu or _compute_range(hu))
        values *= mask[box] == side if split == "mask" else mask[box] > 0
        cube = resize_array(values.T, crops.shape[1:]).T
        cube = cube[::-1] if side == RIGHT else cube
        crops[side - 1] = apply_window(cube, (0, 1) if window_hu else _compute_range(cube))
    return crops


def compute_lung_extents_mm(scan: Scan, mask: Mask) -> NDArray[np.float32]:
    """Return each lung's width, depth and height, with shape (side, axis). They are zero for an absent lung."""
    boxes = (find_bounding_box(mask == side) or (slice(0, 0),) * 3 for side in (RIGHT, LEFT))
    return (scan.spacing_mm * [[edge.stop - edge.start for edge in box] for box in boxes]).astype(np.float32)


def _compute_range(values: NDArray) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _get_half_box(scan: Scan, side: int) -> Box:
    middle = len(scan.hu) // 2
    return (slice(middle, None) if side == RIGHT else slice(middle), slice(None), slice(None))
