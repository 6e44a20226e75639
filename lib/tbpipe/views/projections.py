"""Each lung seen along each axis, as its mean, maximum and standard deviation (Liauchuk, ImageCLEF 2019)."""

from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from tbpipe.imaging.resize import apply_window, find_bounding_box, offset_surface, quantize_to_uint8
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan
from tbpipe.imaging.slabs import (
    AXES,
    MIN_IMAGE_SIZE,
    Images,
    convert_to_voxels,
    fit_to_field_of_view,
    get_pixel_size_mm,
    get_slice_view,
)
from tbpipe.settings import Window
from tbpipe.views.base import View
from tbpipe.views.planning import CohortProperties

# Aerated lung fills the low end of the window, so its mean and std are stretched to use the 256 gray levels.
_MEAN_GAIN = 2
_STD_GAIN = 4


class ProjectionView(View):
    """The mirrored right lung along the three axes, then the left lung: uint8, ``(6, 3, size, size)``."""

    size: int = Field(default=192, ge=MIN_IMAGE_SIZE)
    field_mm: PositiveFloat = 256
    erosion_mm: NonNegativeFloat = 2
    """Keeps the chest wall and the ribs out of the maximum."""
    window_hu: Window = (-1024, 800)

    def plan_settings(self, cohort: CohortProperties) -> dict[str, Any]:
        return {
            "size": max(cohort.limit_pixel_count(self.size, self.field_mm), MIN_IMAGE_SIZE),
            "window_hu": cohort.fit_window(self.window_hu) or self.window_hu,
        }

    def compute(self, scan: Scan, mask: Mask) -> Images:
        shape = (self.size,) * 2
        images = np.zeros((2, len(AXES), 3, *shape), dtype=np.float32)
        for side in (RIGHT, LEFT):
            box = find_bounding_box(mask == side, margin=(1, 1, 1))
            if box is None:
                continue
            lung = np.ascontiguousarray(
                offset_surface(mask[box] == side, convert_to_voxels(-self.erosion_mm, scan.spacing_mm))
            )
            values = apply_window(np.ascontiguousarray(scan.hu[box]), self.window_hu) * lung
            if side == RIGHT:
                lung, values = lung[::-1], values[::-1]
            squares = values * values
            for image, axis in zip(images[side - 1], AXES, strict=True):
                depth = np.maximum(get_slice_view(lung, axis).sum(0, dtype=np.float32), 1)
                mean = get_slice_view(values, axis).sum(0) / depth
                std = np.sqrt(np.maximum(get_slice_view(squares, axis).sum(0) / depth - mean * mean, 0))
                channels = np.stack([_MEAN_GAIN * mean, get_slice_view(values, axis).max(0), _STD_GAIN * std])
                pixel_mm = get_pixel_size_mm(scan.spacing_mm, axis)
                image[:] = fit_to_field_of_view(np.minimum(channels, 1), pixel_mm, (self.field_mm,) * 2, shape)
        return quantize_to_uint8(images.reshape(-1, 3, *shape))
