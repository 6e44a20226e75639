"""Axial slabs of each lung on its own, with a margin that keeps the pleura in view."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt

from tbpipe.imaging.resize import Box, find_bounding_box, quantize_to_uint8
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan
from tbpipe.imaging.slabs import (
    LUNG_CHANNELS,
    MARGIN_MM,
    Channel,
    Images,
    SlabRenderer,
    convert_to_voxels,
    divide_into_slabs,
    fit_to_field_of_view,
    get_pixel_size_mm,
)
from tbpipe.views.base import View
from tbpipe.views.planning import CohortProperties


class TileGrid(View):
    """The geometry of tiles: the mirrored right lung's slabs from the base up, then the left's at the same heights."""

    count: PositiveInt = 32
    """Slabs per lung."""
    shape: tuple[PositiveInt, PositiveInt] = (224, 160)
    field_mm: tuple[PositiveFloat, PositiveFloat] = (238, 170)

    def plan_settings(self, cohort: CohortProperties) -> dict[str, Any]:
        shape = tuple(map(cohort.limit_pixel_count, self.shape, self.field_mm, strict=True))
        # With exactly the scans' pixel size, no interpolation blurs them.
        field_mm = self.field_mm if shape == self.shape else tuple(round(size * cohort.pixel_mm, 2) for size in shape)
        return {"count": cohort.limit_slab_count(self.count), "shape": shape, "field_mm": field_mm}

    def render_tiles(self, scan: Scan, mask: Mask, channels: Sequence[Channel]) -> NDArray[np.float32]:
        """Return (side, slab, channel, row, column) in 0-1. The tiles of an absent lung are zero."""
        tiles = np.zeros((2, self.count, len(channels), *self.shape), dtype=np.float32)
        renderer = SlabRenderer(scan, channels)
        slabs = self.select_slabs(mask)
        pixel_mm = get_pixel_size_mm(scan.spacing_mm, "axial")
        for side in (RIGHT, LEFT):
            box = find_tile_box(scan, mask, side)
            if box is not None:
                images = renderer.render(box, mask[box] == side, "axial", slabs)
                images = images[..., ::-1] if side == RIGHT else images
                tiles[side - 1] = fit_to_field_of_view(images, pixel_mm, self.field_mm, self.shape)
        return tiles

    def select_slabs(self, mask: Mask) -> list[range]:
        """Return the axial slice indices of each of a lung's tiles."""
        return divide_into_slabs(mask > 0, "axial", self.count)


class TileView(TileGrid):
    """Slabs of the mirrored right lung from the base up, then of the left lung at the same heights.

    The array is uint8, with shape ``(2 * count, 3, *shape)``.
    """

    channels: tuple[Channel, Channel, Channel] = LUNG_CHANNELS

    def plan_settings(self, cohort: CohortProperties) -> dict[str, Any]:
        return super().plan_settings(cohort) | {"channels": cohort.fit_channels(self.channels)}

    def compute(self, scan: Scan, mask: Mask) -> Images:
        return quantize_to_uint8(self.render_tiles(scan, mask, self.channels).reshape(-1, 3, *self.shape))


def find_tile_box(scan: Scan, mask: Mask, side: int) -> Box | None:
    """Return the box that one lung's tiles show, through all axial slices, or None for an absent lung."""
    box = find_bounding_box(mask == side, convert_to_voxels(MARGIN_MM, scan.spacing_mm))
    return box and (*box[:2], slice(None))
