"""Gaussian smoothing in mm, and interpolation along rays."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tbpipe.imaging.morphology import FloatArray, Spacing


def _generate_fibonacci_sphere(count: int) -> NDArray[np.float64]:
    height = 1 - (2 * np.arange(count) + 1) / count
    angle = np.arange(count) * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - height**2)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height])


DIRECTIONS = _generate_fibonacci_sphere(120)
"""Evenly distributed unit vectors, with shape (direction, axis)."""


def smooth_gaussian(values: FloatArray, sigma_mm: float, spacing_mm: Spacing) -> FloatArray:
    return ndimage.gaussian_filter(values.T, sigma_mm / spacing_mm[::-1], truncate=2.5, mode="nearest").T


def interpolate_points(values: NDArray, points: NDArray[np.float64]) -> FloatArray:
    """Interpolate `values` linearly at the fractional indices `points`, of shape (..., 3), with edge padding."""
    return ndimage.map_coordinates(values, np.moveaxis(points, -1, 0), np.float32, order=1, mode="nearest")
