"""The data of the CT report's viewer: axial slices and their overlays, compressed to fit a size limit."""

import base64
import io
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tbpipe.imaging.resize import Box, apply_window, find_bounding_box, quantize_to_uint8
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan
from tbpipe.imaging.slabs import convert_to_voxels

STORED_WINDOW_HU = (-1200, 300)
"""The lung window. The page derives the soft-tissue window from the same images."""
MARGIN_MM = (35, 50, 40)
"""Around the lungs and the findings, so that an effusion or a consolidation that was missed is in view too."""
MAX_FRAME_COUNT = 160
MAX_FRAME_SIZE = 520
MIN_JPEG_SIZE = 240
"""Coarser slices are enlarged before compression, since the browser would also enlarge the JPEG blocks."""
JPEG_QUALITIES = (90, 80, 68, 55)
SAMPLE_FRAME_COUNT = 8
MAX_FINDING_COUNT = 6
"""A label is one byte, and the lungs take two bits."""


@dataclass(frozen=True)
class SliceStack:
    """Frames from the top down, as radiologists view them. A frame is one slice, or the mean of a few thin ones."""

    images: list[str]
    """A JPEG for each frame, in base64."""
    labels: list[str]
    """For each frame, one byte per pixel, deflated and in base64.

    Bit 0 is the right lung, bit 1 the left lung, and the following bits are the findings in the order given.
    """
    label_shape: tuple[int, int]
    """Rows and columns."""
    aspect_ratio: float
    """A frame's width over its height, in mm."""
    slice_ranges: list[tuple[int, int]]
    """The first and last slice of each frame, counted from 1 at the top of the scan."""
    initial_frame: int
    """The index of the frame with the most lesion, or else the middle one."""
    box: Box
    """The part of the scan that is shown."""

    def locate_voxel(self, voxel: Sequence[int]) -> tuple[int, float, float]:
        """Return a voxel's frame index, and its position as fractions of the width and height from the top left."""
        x, y, z = (extent.stop - 1 - index for extent, index in zip(self.box, voxel, strict=True))
        first_slice, last_slice = self.slice_ranges[0]
        frame_index = min(max(z // (last_slice - first_slice + 1), 0), len(self.images) - 1)
        width, height = (extent.stop - extent.start for extent in self.box[:2])
        return frame_index, (x + 0.5) / width, (y + 0.5) / height


def build_slice_stack(
    scan: Scan, mask: Mask, regions: Mapping[str, NDArray[np.bool_]], max_bytes: int, crop: bool = True
) -> SliceStack:
    """Build the frames at the highest quality at which their base64 text fits into `max_bytes`.

    Parameters
    ----------
    scan, mask
        The scan and its lung mask.
    regions : mapping
        Up to `MAX_FINDING_COUNT` findings on the scan's grid.
    max_bytes : int
        The size limit of `SliceStack.images` and `SliceStack.labels` together.
    crop : bool
        Whether to show only the surroundings of the lungs and the findings, and not the whole scan.
    """
    labels = _pack_labels(mask, regions)
    margins = convert_to_voxels(1, scan.spacing_mm / MARGIN_MM)
    box = (crop and find_bounding_box(labels > 0, margins)) or tuple(slice(0, size) for size in mask.shape)
    # (slice, row, column): from the top, the front and the patient's right.
    hu, labels = np.flip(scan.hu[box]).T, np.flip(labels[box]).T
    step = math.ceil(len(hu) / MAX_FRAME_COUNT)
    starts = range(0, len(hu), step)
    frames = [
        quantize_to_uint8(apply_window(hu[start : start + step].mean(axis=0), STORED_WINDOW_HU)) for start in starts
    ]
    # The union, so that a lesion in one thin slice is not lost.
    label_frames = [np.bitwise_or.reduce(labels[start : start + step], axis=0) for start in starts]
    lesion_areas = [np.count_nonzero(frame > (RIGHT | LEFT)) for frame in label_frames]

    reduction = math.ceil(max(hu.shape[1:]) / MAX_FRAME_SIZE)
    while not (encoded := _encode_frames(frames, label_frames, reduction, max_bytes)):
        if reduction > max(hu.shape[1:]):
            raise ValueError(f"max_bytes={max_bytes} is too small for {len(frames)} frames")
        reduction += 1
    top_offset = mask.shape[2] - box[2].stop
    return SliceStack(
        images=encoded[0],
        labels=encoded[1],
        label_shape=(math.ceil(hu.shape[1] / reduction), math.ceil(hu.shape[2] / reduction)),
        aspect_ratio=float(hu.shape[2] * scan.spacing_mm[0] / (hu.shape[1] * scan.spacing_mm[1])),
        slice_ranges=[(top_offset + start + 1, top_offset + min(start + step, len(hu))) for start in starts],
        initial_frame=int(np.argmax(lesion_areas)) if any(lesion_areas) else len(frames) // 2,
        box=box,
    )


def _pack_labels(mask: Mask, regions: Mapping[str, NDArray[np.bool_]]) -> NDArray[np.uint8]:
    if len(regions) > MAX_FINDING_COUNT:
        raise ValueError(f"regions has {len(regions)} findings, but at most {MAX_FINDING_COUNT} fit into a label")
    labels = mask.copy(order="F")
    for bit, region in enumerate(regions.values(), start=2):
        if box := find_bounding_box(region):
            labels[box] |= region[box].view(np.uint8) << bit
    return labels


def _encode_frames(
    frames: Sequence[NDArray[np.uint8]], label_frames: Sequence[NDArray[np.uint8]], reduction: int, max_bytes: int
) -> tuple[list[str], list[str]] | None:
    """Encode the images and the labels, reduced in size by an integer factor. Return None if they do not fit."""
    labels = [_encode_base64(zlib.compress(_reduce_labels(frame, reduction).tobytes(), 4)) for frame in label_frames]
    max_image_bytes = max_bytes - sum(map(len, labels))
    sample = frames[:: math.ceil(len(frames) / SAMPLE_FRAME_COUNT)]
    for quality in JPEG_QUALITIES:
        mean_size = np.mean([len(_encode_jpeg(frame, reduction, quality)) for frame in sample])
        if mean_size * len(frames) <= max_image_bytes:
            images = [_encode_jpeg(frame, reduction, quality) for frame in frames]
            if sum(map(len, images)) <= max_image_bytes:
                return images, labels
    return None


def _reduce_labels(frame: NDArray[np.uint8], reduction: int) -> NDArray[np.uint8]:
    for axis in range(2 if reduction > 1 else 0):
        frame = np.bitwise_or.reduceat(frame, np.arange(0, frame.shape[axis], reduction), axis=axis)
    return frame


def _encode_jpeg(frame: NDArray[np.uint8], reduction: int, quality: int) -> str:
    image = Image.fromarray(frame)
    if reduction > 1:
        image = image.reduce(reduction)
    elif (factor := math.ceil(MIN_JPEG_SIZE / max(image.size))) > 1:
        image = image.resize((image.width * factor, image.height * factor), Image.Resampling.BICUBIC)
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=quality, optimize=True)
    return _encode_base64(buffer.getvalue())


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
