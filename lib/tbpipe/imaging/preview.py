"""A thumbnail of a scan with its mask outlined, for visual QC."""

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.resize import apply_window, offset_surface, quantize_to_uint8
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan
from tbpipe.imaging.slabs import AXES, Axis, fit_to_field_of_view, get_pixel_size_mm, get_slice_view

SIZE_PX = 128
FIELD_OF_VIEW_MM = 380
SIDE_COLORS = {RIGHT: (0.34, 0.71, 0.91), LEFT: (0.9, 0.62, 0.0)}


def render_preview(scan: Scan, mask: Mask) -> NDArray[np.uint8]:
    """Return the axial and coronal slices with the largest lung area side by side, with shape (row, column, RGB).

    The right lung is outlined in blue and the left in orange.
    """
    return quantize_to_uint8(np.hstack([_render_outlined_slice(scan, mask, axis) for axis in ("axial", "coronal")]))


def _render_outlined_slice(scan: Scan, mask: Mask, axis: Axis) -> NDArray[np.float32]:
    strides = tuple(slice(None, None, 1 if other_axis == axis else 4) for other_axis in AXES)
    index = np.count_nonzero(get_slice_view(mask[strides], axis), axis=(1, 2)).argmax()
    lungs = get_slice_view(mask, axis)[index]
    layers = np.stack([apply_window(get_slice_view(scan.hu, axis)[index], (-1100, 300)), lungs == RIGHT, lungs == LEFT])
    gray, *sides = fit_to_field_of_view(
        layers, get_pixel_size_mm(scan.spacing_mm, axis), (FIELD_OF_VIEW_MM,) * 2, (SIZE_PX,) * 2
    ).clip(0, 1)
    image = np.dstack([gray] * 3)
    for side, color in zip(sides, SIDE_COLORS.values(), strict=True):
        image[offset_surface(side > 0.5, (1, 1)) & (side <= 0.5)] = color
    return image
