"""Calcification: components in the lung that are denser than blood and not part of a bone or a vessel."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tbpipe.imaging.measurements.grid import Grid
from tbpipe.imaging.measurements.lung import Lung
from tbpipe.imaging.measurements.noise import estimate_noise_hu
from tbpipe.imaging.measurements.sampling import smooth_gaussian
from tbpipe.imaging.morphology import (
    Region,
    compute_component_means,
    dilate_by_radius,
    label_components,
    require_bounding_box,
    select_components,
)
from tbpipe.imaging.scan import AIR_HU, LEFT, RIGHT

CALCIUM_HU = 200
"""The conventional threshold for calcium in a nodule."""
UNENHANCED_BLOOD_HU = 50
MIN_PEAK_TO_NOISE = 7
"""A peak must exceed blood by this multiple of the noise, since a sharp kernel raises vessels above `CALCIUM_HU`."""


@dataclass(frozen=True, eq=False)
class Calcium:
    region: Region
    peak_hu: float
    """The maximum density in the lung, excluding structures that enter it from outside."""


def measure_blood_hu(grid: Grid) -> float:
    """Return the density of the densest large blood pool in the mediastinum, which indicates contrast enhancement."""
    if not grid.mask.any():
        return np.nan
    lung_box = require_bounding_box(grid.mask)
    # Search the center of the chest: in front of the spine, behind the sternum and above the stomach. With a single
    # lung, the mediastinum may lie at any left-right position.
    x_fractions = (0.3, 0.7) if (grid.mask == RIGHT).any() and (grid.mask == LEFT).any() else (-1, 2)
    center_box = tuple(
        slice(max(int(low), 0), int(high) + 1)
        for extent, fractions in zip(lung_box, (x_fractions, (0.5, 0.85), (0.35, 0.85)), strict=True)
        for low, high in [extent.start + np.array(fractions) * (extent.stop - extent.start)]
    )
    # A 10 mm minimum filter removes wires, catheters and calcified nodes.
    smooth_hu = smooth_gaussian(np.where(grid.mask[center_box], 0, grid.hu[center_box]), 2, grid.spacing_mm)
    pool_hu = ndimage.minimum_filter(smooth_hu, np.ceil(10 / grid.spacing_mm).astype(int))
    return max(float(np.percentile(pool_hu, 99)), 0.0)


def find_calcium(lung: Lung, blood_hu: float) -> Calcium:
    threshold_hu = CALCIUM_HU + max(blood_hu - UNENHANCED_BLOOD_HU, 0)
    # The lower threshold includes the edges of bones and enhanced vessels, which connects them to their outer parts.
    labels, sizes = label_components(lung.hu > threshold_hu - 50)
    inside_fraction, core_fraction = (
        compute_component_means(region, labels, sizes) for region in (lung.inside, lung.core)
    )
    # The rim of an oversized mask contains fragments of cortex that are disconnected from their rib.
    extrapulmonary = select_components(labels, (inside_fraction < 0.7) | (core_fraction < 0.2))
    pulmonary = lung.inside & ~dilate_by_radius(extrapulmonary, 2, lung.spacing_mm)
    # Noise raises single voxels of soft tissue above the threshold, so a component must exceed it after smoothing.
    robust_hu = np.where(pulmonary, (lung.denoised_hu + lung.smooth_hu) / 2, AIR_HU)
    min_peak_hu = max(threshold_hu, blood_hu + MIN_PEAK_TO_NOISE * estimate_noise_hu(lung.hu))
    calcified = select_components(labels, compute_component_means(robust_hu > min_peak_hu, labels, sizes) > 0)
    return Calcium(calcified & pulmonary & (lung.hu > threshold_hu), float(robust_hu.max()))
