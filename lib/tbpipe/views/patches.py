"""Each lung as a grid of patches, each described by a bank of fixed filters."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt, field_validator

from tbpipe.imaging.resize import quantize_to_uint8
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.imaging.slabs import LUNG_CHANNELS, Channel
from tbpipe.views.planning import CohortProperties
from tbpipe.views.tiles import TileGrid

type Maps = NDArray[np.float32]
"""Shape (side, slab, row, column), in pixels or in patches."""

PATCH_SIZE = 4
"""In pixels."""
LUNG_FRACTION_INDEX = 0
OPACITY_INDEX = 1
MAX_OPACITY_LOGIT = 6
"""The opacity features map logits from minus this to plus this onto 0-1."""

_WINDOW_HU = (-1024, 400)
_CHANNELS = (
    Channel(source="lung", slab="mean"),
    Channel(source="opacity", slab="mean"),
    Channel(window_hu=_WINDOW_HU, slab="mean"),
    Channel(window_hu=_WINDOW_HU, slab="min"),
    *LUNG_CHANNELS[1:],
)
_LINEAR_RANGE_HU = 60
"""Densities are linear within about this distance of the lungs' median, and logarithmic beyond it."""
_NO_EXCESS = 0.4
"""The scaled density of the lungs' median."""
_EXCESS_LEVELS_HU = (45, 115, 240, 490)
"""From faint ground glass to consolidation."""


class PatchView(TileGrid):
    """Features of each square of 4 x 4 pixels of the tiles: uint8, ``(2 * count, rows / 4, columns / 4, feature)``.

    The first feature is the fraction of the patch that is lung, and the second the logit of its opacity. Where the
    lungs have fewer slices than `count`, a slab that would repeat the previous one is zero.
    """

    shape: tuple[PositiveInt, PositiveInt] = (160, 120)
    field_mm: tuple[PositiveFloat, PositiveFloat] = (256, 192)

    @field_validator("shape")
    @classmethod
    def _check_multiples(cls, shape: tuple[int, int]) -> tuple[int, int]:
        if any(size % PATCH_SIZE for size in shape):
            raise ValueError(f"a patch has {PATCH_SIZE} x {PATCH_SIZE} pixels, so give multiples of {PATCH_SIZE}")
        return shape

    def plan_settings(self, cohort: CohortProperties) -> dict[str, Any]:
        """Keep the slab count: a repeated slab costs nothing, and averaging two thick slices hides lesions."""
        return super().plan_settings(cohort) | {"count": self.count}

    def compute(self, scan: Scan, mask: Mask) -> NDArray[np.uint8]:
        distinct = np.unique([slab.start for slab in self.select_slabs(mask)], return_index=True)[1]
        tiles = np.moveaxis(self.render_tiles(scan, mask, _CHANNELS), 2, 0)
        lung, opacity, mean, minimum, *maxima = tiles.take(distinct, axis=2)
        bank = _FilterBank(lung, mean)
        features = [
            bank.lung_fraction,
            *bank.describe_opacity(opacity),
            *bank.describe_density(minimum),
            *(pool(maximum) for maximum in maxima for pool in (_pool_max, _pool_mean)),
            *bank.describe_surroundings(),
            *bank.describe_depth(),
        ]
        patches = np.zeros((2, self.count, *bank.lung_fraction.shape[2:], len(features)), np.uint8)
        patches[:, distinct] = np.moveaxis(
            quantize_to_uint8(np.stack(np.broadcast_arrays(*features)).clip(0, 1)), 0, -1
        )
        return patches.reshape(-1, *patches.shape[2:])


class _FilterBank:
    """Each `describe_` method returns features of the patches, scaled to about 0-1.

    Densities are relative to the lungs' median, which cancels the scanner's offset and the depth of inspiration.
    """

    def __init__(self, lung: Maps, density: Maps) -> None:
        self.lung = lung
        self.lung_fraction = _pool_mean(lung)
        self.core = _filter_rank(lung, np.minimum)
        inside = density[lung > 0.5]
        self.median = np.float32(np.median(inside) if inside.size else 0)
        self.excess = self._compress(density)
        # An erosion removes vessels and keeps ground glass. An opening also restores the outline of what remains.
        self.eroded = _filter_rank(self.excess, np.minimum)
        self.opened = _filter_rank(self.eroded, np.maximum)

    def describe_opacity(self, opacity: Maps) -> list[Maps]:
        mean = _scale_logit(self._average(opacity))
        return [
            mean,
            _scale_logit(self._maximize(opacity)),
            self._average(_scale_logit(opacity)),
            _scale_logit(self._average(_blur(opacity * self.lung, 4))),
            *_rank_adjacent_slabs(mean),
        ]

    def describe_density(self, minimum: Maps) -> list[Maps]:
        scales = (self.excess, self.opened, self.eroded, _filter_rank(self.eroded, np.minimum))
        features = [pool(values) for values in scales for pool in (self._average, self._maximize)]
        # Air that is darker than lung, as in a cavity.
        features += [self._maximize(1 - self.excess), self._maximize(1 - self._compress(minimum))]
        features.append(2 * self._average(self.excess - self.opened))
        features.append(5 * self._average(np.abs(self.excess - _blur(self.excess, 1))))
        for level in _scale_excess(np.array(_EXCESS_LEVELS_HU, np.float32)):
            features.append(self._average(_step_smoothly(self.excess - level)))
            features.append(_pool_mean(_step_smoothly(self.opened - level + 0.06) * self.core))
        return features

    def describe_surroundings(self) -> list[Maps]:
        """Tell a lesion from a gradual rise in density, and from the partial volume of the diaphragm or a vessel."""
        features = []
        for sigma in (2, 5):
            weights = _blur(self.core, sigma) + 1e-2
            background = _NO_EXCESS + _blur((self.opened - _NO_EXCESS) * self.core, sigma) / weights
            features += [self._average(background), self._maximize(0.5 + (self.opened - background) * self.core)]
        eroded = self._average(self.eroded, _NO_EXCESS)
        for axes in ((0, 2, 3), (0, 1, 3)):  # of the slab, and of the height above the table
            weights = self.lung_fraction.sum(axes, keepdims=True) + 1
            features.append(
                _NO_EXCESS + ((eroded - _NO_EXCESS) * self.lung_fraction).sum(axes, keepdims=True) / weights
            )
        unmasked = _pool_mean(self.excess)
        for values in (self.lung_fraction, unmasked, self._average(self.opened, _NO_EXCESS), eroded):
            features += _rank_adjacent_slabs(values)
        low, high = _rank_adjacent_slabs(self.excess)
        return [
            *features,
            unmasked,
            3 * self._average(np.maximum(self.excess - high, 0)),
            self._average(np.minimum(self.excess, low)),
            self._average(_rank_adjacent_slabs(self.lung)[0]),
            np.full_like(unmasked, 2 * self.median),
        ]

    def describe_depth(self) -> list[Maps]:
        """Return the depth under the pleura, at three scales."""
        return [self._average(values) for values in (self.core, _blur(self.lung, 2.5), _blur(self.lung, 6))]

    def _compress(self, density: Maps) -> Maps:
        return _scale_excess((density - self.median) * (_WINDOW_HU[1] - _WINDOW_HU[0]))

    def _average(self, values: Maps, default: float = 0) -> Maps:
        """Return the mean over each patch's lung, or `default` for a patch without lung."""
        return (_pool_mean(values * self.lung) + 1e-3 * default) / (self.lung_fraction + 1e-3)

    def _maximize(self, values: Maps) -> Maps:
        return _pool_max(values * self.lung)


def _scale_excess(excess_hu: Maps) -> Maps:
    return _NO_EXCESS + np.arcsinh(excess_hu / _LINEAR_RANGE_HU) / 6.5


def _scale_logit(probability: Maps) -> Maps:
    clipped = probability.clip(3e-3, 1 - 3e-3)
    return 0.5 + np.log(clipped / (1 - clipped)) / (2 * MAX_OPACITY_LOGIT)


def _step_smoothly(values: Maps) -> Maps:
    return (0.5 + 5 * values).clip(0, 1)


def _filter_rank(values: Maps, select: Callable[[Maps, Maps], Maps]) -> Maps:
    """Return the minimum or the maximum of each 3 x 3 pixels."""
    padded = np.pad(values, [(0, 0), (0, 0), (1, 1), (1, 1)], mode="edge")
    rows = select(select(padded[..., :-2], padded[..., 2:]), padded[..., 1:-1])
    return select(select(rows[..., :-2, :], rows[..., 2:, :]), rows[..., 1:-1, :])


def _blur(values: Maps, sigma: float) -> Maps:
    """Apply a Gaussian of `sigma` pixels. As a product of matrices, a wide one costs no more than a narrow one."""

    def build_matrix(size: int) -> NDArray[np.float32]:
        distances = (np.arange(size)[:, None] - np.arange(size)) / sigma
        # The truncation avoids denormal numbers, which are slow.
        weights = np.exp(-(distances**2) / 2) * (np.abs(distances) < 4)
        return (weights / weights[size // 2].sum()).astype(np.float32)

    return build_matrix(values.shape[-2]) @ values @ build_matrix(values.shape[-1])


def _rank_adjacent_slabs(values: Maps) -> list[Maps]:
    """Return the lower and the higher of the values in the slab below and the slab above."""
    padded = np.pad(values, [(0, 0), (1, 1), (0, 0), (0, 0)], mode="edge")
    return [select(padded[:, :-2], padded[:, 2:]) for select in (np.minimum, np.maximum)]


def _pool_max(values: Maps) -> Maps:
    return _pool_patches(values, np.maximum)


def _pool_mean(values: Maps) -> Maps:
    return _pool_patches(values, np.add) / PATCH_SIZE**2


def _pool_patches(values: Maps, combine: Callable[[Maps, Maps], Maps]) -> Maps:
    # numpy's reductions are slow along an axis this short.
    rows = reduce(combine, (values[..., offset::PATCH_SIZE, :] for offset in range(PATCH_SIZE)))
    return reduce(combine, (rows[..., offset::PATCH_SIZE] for offset in range(PATCH_SIZE)))
