"""One lung and its landmarks, normalized to be insensitive to how its mask was drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.measurements.noise import reduce_noise
from tbpipe.imaging.measurements.sampling import smooth_gaussian
from tbpipe.imaging.morphology import FloatArray, Region, Spacing, close_by_radius, erode_by_radius, label_components

RIM_MM = 3.2
"""The thickness of the outer layer, in which masks differ and into which the chest wall blurs."""
HILUM_MM = 40
"""Within this distance of the hilum, normal vessels and bronchi are as wide as lesions."""
ZONES = ("lower", "middle", "upper")


@dataclass(frozen=True, eq=False)
class Lung:
    """Arrays are indexed lateral, anterior, superior: the left lung is mirrored, so both are measured alike."""

    hu: FloatArray
    inside: Region
    spacing_mm: Spacing
    voxel_ml: float

    def compute_volume_ml(self, region: Region) -> float:
        return np.count_nonzero(region) * self.voxel_ml

    @cached_property
    def core(self) -> Region:
        """The lung without its rim, which is at least one voxel thick, unless it is all rim."""
        core = erode_by_radius(self.inside, RIM_MM, np.minimum(self.spacing_mm, RIM_MM))
        return core if core.any() else self.inside

    @cached_property
    def smooth_hu(self) -> FloatArray:
        return smooth_gaussian(self.hu, 1.0, self.spacing_mm)

    @cached_property
    def denoised_hu(self) -> FloatArray:
        return reduce_noise(self.hu)

    @cached_property
    def parenchyma_hu(self) -> FloatArray:
        """The background for nodules: the median density in each coronal plane, which rises towards the back."""
        planes = np.flatnonzero(self.core.any(axis=(0, 2)))
        medians = [np.median(self.smooth_hu[:, y][self.core[:, y]]) for y in planes]
        profile = np.interp(np.arange(self.hu.shape[1]), planes, np.minimum(medians, -600)).astype(np.float32)
        return smooth_gaussian(profile, 6, self.spacing_mm[1:2])[:, None]

    @cached_property
    def slice_ml(self) -> NDArray[np.float64]:
        return self.inside.sum(axis=(0, 1)) * self.voxel_ml

    @cached_property
    def zone_weights(self) -> NDArray[np.float64]:
        """The fraction of each slice in each of `ZONES`, which are thirds of the lung's height; shape (zone, slice)."""
        borders = np.array([-np.inf, *np.linspace(*compute_profile_bounds(self.slice_ml), 4)[1:3], np.inf])
        return np.diff(np.clip(borders[:, None] - np.arange(len(self.slice_ml)), 0, 1), axis=0)

    @cached_property
    def offsets_mm(self) -> tuple[NDArray[np.float64], ...]:
        """Broadcastable voxel coordinates along the three axes, relative to the lung's center of mass."""
        projection = self.inside.sum(axis=2)
        profiles = (projection.sum(axis=1), projection.sum(axis=0), self.slice_ml)
        coordinates_mm = (np.arange(size) * step for size, step in zip(self.hu.shape, self.spacing_mm, strict=True))
        return np.ix_(
            *(
                axis_mm - np.average(axis_mm, weights=profile)
                for axis_mm, profile in zip(coordinates_mm, profiles, strict=True)
            )
        )

    @cached_property
    def near_hilum(self) -> Region:
        """An ellipsoid on the medial surface, level with the lung's center, and longer along y and z than along x."""
        x, y, z = self.offsets_mm
        squared_distance = y**2 + z**2
        rows = self.inside[:, squared_distance[0] <= 25**2]
        medial_mm = x.ravel()[rows.argmax(axis=0)[rows.any(axis=0)]]
        hilum_mm = np.median(medial_mm) if medial_mm.size else 0
        return np.asfortranarray((x - hilum_mm) ** 2 <= HILUM_MM**2 - squared_distance / 1.3**2)


def fill_mask_gaps(mask: Region, spacing_mm: Spacing) -> Region:
    """Return `mask` closed and with holes filled, which adds the vessels and lesions that thresholding omits."""
    background_labels, _ = label_components(np.pad(~close_by_radius(mask, 6.2, spacing_mm), 1, constant_values=True))
    return background_labels[1:-1, 1:-1, 1:-1] != background_labels[0, 0, 0]


def compute_profile_bounds(profile: NDArray[np.number], tail_fraction: float = 0.005) -> tuple[float, float]:
    """Return the fractional indices at which `profile` starts and ends, ignoring `tail_fraction` at either end."""
    cumulative = np.concatenate([[0], np.cumsum(profile)])
    low, high = np.interp(
        np.array([tail_fraction, 1 - tail_fraction]) * cumulative[-1], cumulative, np.arange(len(cumulative))
    )
    return float(low), float(high)
