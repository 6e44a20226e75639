"""The CT report's images: slices in a lung window, with a heat map or an outline as a separate overlay."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tbpipe.imaging.preview import SIDE_COLORS
from tbpipe.imaging.resize import apply_window, find_bounding_box, offset_surface, quantize_to_uint8, resize_array
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.imaging.slabs import AXES, Axis, convert_to_voxels, get_pixel_size_mm, get_slice_view

if TYPE_CHECKING:
    from tbpipe.inference.evidence import Evidence
    from tbpipe.inference.heatmaps import KeySlice

WINDOW_HU = (-1250, 250)
MARGIN_MM = 20
WIDTH_PX = 384
MAX_ALPHA = 0.55
# The RGB colors at 0 and at the heat map's maximum. The legend in patient.css uses the same colors.
POSITIVE_COLORMAP = ((1.0, 0.85, 0.1), (0.95, 0.1, 0.05))
NEGATIVE_COLORMAP = ((0.4, 0.8, 1.0), (0.1, 0.35, 0.95))
OUTLINE_COLOR = (0.0, 0.8, 0.4)


@dataclass(frozen=True)
class SliceImage:
    jpeg: bytes
    overlay_png: bytes | None
    """A transparent image of the same size."""
    edge_labels: tuple[str, str]
    """The anatomical directions at the left and right edge of the image."""
    caption: str
    score: float | None = None


class SliceRenderer:
    """Render slices of `scan`, cropped to the lungs and resized to `width_px`."""

    def __init__(self, scan: Scan, mask: Mask, width_px: int = WIDTH_PX) -> None:
        self._scan = scan
        self._mask = mask
        self._width_px = width_px
        margins = convert_to_voxels(MARGIN_MM, scan.spacing_mm)
        self._box = find_bounding_box(mask > 0, margins) or tuple(map(slice, mask.shape))

    def render_key_slice(self, key_slice: KeySlice, evidence: Evidence, is_positive: bool) -> SliceImage:
        """Render a slice with its heat map, normalized to the maximum over all slices of `evidence`."""
        overlay = None
        if key_slice.heat is not None:
            max_value = max(float(other.heat.max()) for other in evidence.slices if other.heat is not None)
            heatmap = self._crop_and_resize(key_slice.heat, key_slice.axis)
            intensity = (heatmap / max(max_value, 1e-30)).clip(0, 1)[..., None]
            low_color, high_color = np.array(POSITIVE_COLORMAP if is_positive else NEGATIVE_COLORMAP)
            overlay = np.dstack([low_color + intensity * (high_color - low_color), MAX_ALPHA * intensity])
        return self._render_slice(key_slice.axis, key_slice.index, overlay, key_slice.score)

    def render_region(self, region: NDArray[np.bool_]) -> SliceImage:
        """Render the axial slice in which `region` has the largest area, with its outline."""
        index = int(np.argmax([np.count_nonzero(plane) for plane in region.T]))
        is_inside = self._crop_and_resize(get_slice_view(region, "axial")[index], "axial") > 0.2
        # The outline is offset outward, so that it does not hide a small lesion.
        outline = offset_surface(is_inside, (3, 3)) & ~offset_surface(is_inside, (1, 1))
        return self._render_slice("axial", index, outline[..., None] * np.array([*OUTLINE_COLOR, 1]))

    def render_overview(self) -> SliceImage:
        """Render the coronal slice with the largest lung area and outline both lungs, to check the mask and sides."""
        index = int(np.count_nonzero(self._mask[::4], axis=(0, 2)).argmax())
        mask_slice = get_slice_view(self._mask, "coronal")[index]
        lungs = {label: self._crop_and_resize(mask_slice == label, "coronal") > 0.5 for label in SIDE_COLORS}
        overlay = sum(
            (offset_surface(lung, (2, 2)) & ~lung)[..., None] * np.array([*SIDE_COLORS[label], 1])
            for label, lung in lungs.items()
        )
        return self._render_slice("coronal", index, np.clip(overlay, 0, 1))

    def _render_slice(self, axis: Axis, index: int, overlay: NDArray | None, score: float | None = None) -> SliceImage:
        slices = get_slice_view(self._scan.hu, axis)
        grayscale = self._crop_and_resize(apply_window(slices[index], WINDOW_HU), axis).clip(0, 1)
        origin = {"axial": "top", "coronal": "front", "sagittal": "patient's right"}[axis]
        return SliceImage(
            _encode_image(quantize_to_uint8(grayscale), "jpeg"),
            # Quantizing to 5 bits per channel is not visible and makes the file several times smaller.
            None if overlay is None else _encode_image(quantize_to_uint8(overlay) & np.uint8(0xF8), "png"),
            ("A", "P") if axis == "sagittal" else ("R", "L"),
            f"{axis.capitalize()} slice {len(slices) - index} of {len(slices)} from the {origin}",
            score,
        )

    def _crop_and_resize(self, plane: NDArray, axis: Axis) -> NDArray[np.float32]:
        """Crop `plane` to the lungs' bounding box and resample it to square pixels."""
        columns, rows = (extent for box_axis, extent in zip(AXES, self._box, strict=True) if box_axis != axis)
        plane = plane[::-1, ::-1][rows, columns][::-1, ::-1]
        height_mm, width_mm = plane.shape * get_pixel_size_mm(self._scan.spacing_mm, axis)
        return resize_array(plane, (max(round(self._width_px * height_mm / width_mm), 1), self._width_px))


def _encode_image(pixels: NDArray[np.uint8], image_format: str) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, quality=85)
    return buffer.getvalue()
