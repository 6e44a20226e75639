"""Noise estimation and reduction. A sharp kernel adds noise and overshoot at vessels, and smoothing reduces both."""

import numpy as np
from scipy import ndimage

from tbpipe.imaging.morphology import FloatArray, Spacing, erode_by_radius

MAX_NOISE_HU = 18
"""Scans with a soft kernel and a standard dose stay below it on the measurement grid."""
SOFT_TISSUE_HU = (-150, 200)
SAMPLE_SLICE_COUNT = 8
SIGMAS = (0, 0.4, 0.5, 0.6, 0.7, 0.85, 1)
"""In voxels."""


def estimate_noise_hu(hu: FloatArray) -> float:
    """Return the robust standard deviation of soft tissue about its 3 x 3 mean, or 0 if there is no soft tissue."""
    slices = _sample_slices(hu)
    mean_hu = ndimage.uniform_filter(slices, (3, 3, 1))
    in_plane: Spacing = np.array([0.5, 0.5, np.inf])
    soft_tissue = erode_by_radius((mean_hu > SOFT_TISSUE_HU[0]) & (mean_hu < SOFT_TISSUE_HU[1]), 1, in_plane)
    return 1.48 * float(np.median(np.abs(slices - mean_hu)[soft_tissue])) if soft_tissue.any() else 0


def reduce_noise(hu: FloatArray) -> FloatArray:
    """Return `hu` with the minimum in-plane smoothing that reduces its noise to `MAX_NOISE_HU`."""
    slices = _sample_slices(hu)
    for sigma in SIGMAS:
        if estimate_noise_hu(ndimage.gaussian_filter(slices, (sigma, sigma, 0))) <= MAX_NOISE_HU:
            break
    return ndimage.gaussian_filter(hu.T, (0, sigma, sigma)).T if sigma else hu


def _sample_slices(hu: FloatArray) -> FloatArray:
    return hu[..., :: max(hu.shape[2] // SAMPLE_SLICE_COUNT, 1)]
