"""The properties of a cohort, and the limits that they put on the sizes and windows of a view."""

import math
from collections.abc import Sequence

from pydantic import PositiveFloat

from tbpipe.imaging.slabs import Channel
from tbpipe.settings import Settings, Window

SIZE_MULTIPLE = 4
MIN_WINDOW_HU = 100
GROUND_GLASS_CHANNEL = Channel(window_hu=(-950, -500), slab="mean", margin_mm=0)
"""It replaces a channel whose window the cohort's values do not reach."""


class CohortProperties(Settings):
    """Medians over training scans."""

    pixel_mm: PositiveFloat
    slice_mm: PositiveFloat
    lung_height_mm: PositiveFloat
    range_hu: Window
    """The lowest and the highest value of a scan."""

    def describe(self) -> str:
        low, high = self.range_hu
        return f"pixels of {self.pixel_mm:g} mm, slices of {self.slice_mm:g} mm and values from {low:g} to {high:g} HU"

    def limit_pixel_count(self, pixel_count: int, field_mm: float) -> int:
        """Return how many of `pixel_count` pixels across `field_mm` the scans can fill."""
        return min(pixel_count, SIZE_MULTIPLE * math.ceil(field_mm / self.pixel_mm / SIZE_MULTIPLE))

    def limit_slab_count(self, slab_count: int) -> int:
        """Return how many of `slab_count` axial slabs through the lungs are distinct."""
        return max(min(slab_count, round(self.lung_height_mm / self.slice_mm)), 1)

    def fit_window(self, window_hu: Window) -> Window | None:
        """Return `window_hu` up to the cohort's highest value, or None if too little of it remains.

        The lower end stays, since air then differs from the background of a masked image.
        """
        low, high = window_hu
        high = min(high, self.range_hu[1])
        return (low, high) if high - low >= MIN_WINDOW_HU else None

    def fit_channels(self, channels: Sequence[Channel]) -> tuple[Channel, ...]:
        windows = [self.fit_window(channel.window_hu) for channel in channels]
        return tuple(
            channel.model_copy(update={"window_hu": window}) if window else GROUND_GLASS_CHANNEL
            for channel, window in zip(channels, windows, strict=True)
        )
