"""Multi-channel images of slices and slabs: the input of the 2D networks."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.resize import Box, apply_window, find_bounding_box, offset_surface, resize_array
from tbpipe.imaging.scan import Scan
from tbpipe.settings import Settings, Window

if TYPE_CHECKING:
    from tbpipe.imaging.chest_network import TissueMap

Axis = Literal["sagittal", "coronal", "axial"]
AXES: tuple[Axis, ...] = ("sagittal", "coronal", "axial")
Source = Literal["hu", "opacity", "lung"]

Images = NDArray[np.uint8]
"""Shape (image, channel, row, column)."""


class Channel(Settings):
    source: Source = "hu"
    """The density, the chest network's probability of opacity, or the lung mask. Only the density has a window."""
    window_hu: Window = (-1024, 400)
    slab: Literal["centre", "mean", "max", "min"] = "centre"
    """The projection that reduces a slab's slices to one image."""
    margin_mm: float | None = None
    """Voxels further from the lung are set to 0. A negative value erodes the lung, and None disables masking."""


MIN_IMAGE_SIZE = 32
MARGIN_MM = 12
LUNG_CHANNELS = (
    Channel(window_hu=(-1024, 200), slab="mean", margin_mm=MARGIN_MM),  # anatomy, with the pleura
    Channel(window_hu=(-700, 100), slab="max", margin_mm=-2),  # nodules and vessels, without the chest wall
    Channel(window_hu=(100, 500), slab="max", margin_mm=-2),  # structures denser than soft tissue
)


def get_slice_view(volume: NDArray, axis: Axis) -> NDArray:
    """Return a view (slice, row, column) in radiological convention: superior or anterior up, patient's right left."""
    return np.moveaxis(volume, AXES.index(axis), 0).transpose(0, 2, 1)[:, ::-1, ::-1]


def get_pixel_size_mm(spacing_mm: NDArray[np.float64], axis: Axis) -> NDArray[np.float64]:
    """Return the height and width of a pixel of `get_slice_view`."""
    return np.delete(spacing_mm, AXES.index(axis))[::-1]


def divide_into_slabs(lungs: NDArray[np.bool_], axis: Axis, count: int) -> list[range]:
    """Return `count` slice ranges that cover `lungs` along `axis`. They repeat if there are fewer slices than that."""
    axis_index = AXES.index(axis)
    box = find_bounding_box(lungs)
    first, stop = (box[axis_index].start, box[axis_index].stop) if box else (0, lungs.shape[axis_index])
    edges = first + np.arange(count + 1) * (stop - first) // count
    return [range(edges[i], max(edges[i + 1], edges[i] + 1)) for i in range(count)]


def convert_to_voxels(distance_mm: float, spacing_mm: NDArray[np.float64]) -> list[int]:
    return [round(distance_mm / spacing) for spacing in spacing_mm]


class SlabRenderer:
    """Renders `channels` of one scan."""

    def __init__(self, scan: Scan, channels: Sequence[Channel]) -> None:
        self.scan = scan
        self.channels = channels

    def render(self, box: Box, lung: NDArray[np.bool_], axis: Axis, slabs: Sequence[range]) -> NDArray[np.float32]:
        """Return images (slab, channel, row, column) in 0-1, at the scan's resolution. `lung` covers `box`."""
        sources = {channel.source for channel in self.channels}
        volumes = {source: get_slice_view(self._crop_source(source, box, lung), axis) for source in sources}
        margins = {channel.margin_mm for channel in self.channels if channel.margin_mm is not None}
        regions = {
            margin: get_slice_view(offset_surface(lung, convert_to_voxels(margin, self.scan.spacing_mm)), axis)
            for margin in margins
        }
        images = np.empty((len(slabs), len(self.channels), *get_slice_view(lung, axis).shape[1:]), dtype=np.float32)
        for image, slab in zip(images, slabs, strict=True):
            for plane, channel in zip(image, self.channels, strict=True):
                center = slab[len(slab) // 2]
                slice_range = slice(center, center + 1) if channel.slab == "centre" else slice(slab.start, slab.stop)
                window = channel.window_hu if channel.source == "hu" else (0, 1)
                values = apply_window(np.ascontiguousarray(volumes[channel.source][slice_range]), window)
                if channel.margin_mm is not None:
                    values *= regions[channel.margin_mm][slice_range]
                plane[:] = getattr(values, "mean" if channel.slab == "centre" else channel.slab)(axis=0)
        return images

    def _crop_source(self, source: Source, box: Box, lung: NDArray[np.bool_]) -> NDArray:
        if source == "opacity":
            extents = tuple(slice(*extent.indices(size)) for extent, size in zip(box, self.scan.hu.shape, strict=True))
            return self._tissue_map.resample("opacity", extents, lung.shape)
        return self.scan.hu[box] if source == "hu" else lung

    @cached_property
    def _tissue_map(self) -> TissueMap:
        from tbpipe.imaging.chest_network import classify_tissues  # Only an opacity channel depends on the network.

        return classify_tissues(self.scan)


def fit_to_field_of_view(
    images: NDArray[np.floating], pixel_mm: NDArray[np.float64], field_mm: Sequence[float], shape: Sequence[int]
) -> NDArray[np.float32]:
    """Center `images` in a fixed field of view, which preserves their scale. Those exceeding `field_mm` are shrunk."""
    padded = np.zeros((*images.shape[:-2], *shape), dtype=np.float32)
    rows, columns = compute_placement(images.shape[-2:] * pixel_mm, field_mm, shape)
    padded[..., rows, columns] = resize_array(images, (rows.stop - rows.start, columns.stop - columns.start))
    return padded


def compute_placement(extent_mm: NDArray[np.float64], field_mm: Sequence[float], shape: Sequence[int]) -> list[slice]:
    """Return the rows and columns that `fit_to_field_of_view` fills with an image of size `extent_mm`."""
    sizes = np.clip(np.rint(extent_mm / field_mm * shape), 1, shape).astype(int)
    return [
        slice((full_size - size) // 2, (full_size + size) // 2) for full_size, size in zip(shape, sizes, strict=True)
    ]
