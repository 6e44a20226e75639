"""Structural similarity (SSIM; Wang et al., 2004) between many slices and a few references."""

import numpy as np
from numpy.typing import NDArray

WINDOW = 7
_LUMINANCE_FLOOR = 0.01**2
_CONTRAST_FLOOR = 0.03**2
_UNBIASED = WINDOW**2 / (WINDOW**2 - 1)


def compute_ssim_matrix(slices: NDArray[np.float32], references: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the mean SSIM over 7 x 7 windows as (slice, reference), for images (n, row, column) in 0-1.

    Local means and variances are computed once per image. Only the covariance is left for each pair.
    """
    reference_statistics = [(reference, *_compute_local_statistics(reference)) for reference in references]
    result = np.empty((len(slices), len(references)))
    for row, image in zip(result, slices, strict=True):
        mean, luminance, contrast = _compute_local_statistics(image)
        for column, (reference, other_mean, other_luminance, other_contrast) in enumerate(reference_statistics):
            means = mean * other_mean
            covariance = _compute_local_mean(image * reference) - means
            numerator = (2 * means + _LUMINANCE_FLOOR) * (2 * _UNBIASED * covariance + _CONTRAST_FLOOR)
            row[column] = np.mean(numerator / ((luminance + other_luminance) * (contrast + other_contrast)))
    return result


def _compute_local_statistics(image: NDArray[np.float32]) -> tuple[NDArray[np.floating], ...]:
    """Return the local mean, and this image's half of each factor in SSIM's denominator."""
    mean = _compute_local_mean(image)
    square = mean * mean
    variance = _UNBIASED * (_compute_local_mean(image * image) - square)
    return mean, square + _LUMINANCE_FLOOR / 2, variance + _CONTRAST_FLOOR / 2


def _compute_local_mean(image: NDArray[np.float32]) -> NDArray[np.float32]:
    return _sum_seven_rows(_sum_seven_rows(image).T).T / np.float32(WINDOW**2)


def _sum_seven_rows(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    pair_sums = rows[:-1] + rows[1:]
    return pair_sums[:-5] + pair_sums[2:-3] + pair_sums[4:-1] + rows[6:]
