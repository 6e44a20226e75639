"""Random numbers and random fields on the training patch."""

import math
import random
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

PATCH_SHAPE = (64, 144, 176)
PATCH_SPACING_MM = (4.0, 2.0, 2.0)


def draw_bernoulli(probability: float) -> bool:
    return random.random() < probability


def draw_log_uniform(low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def draw_noise(scale_mm: float) -> Tensor:
    """Return a smooth field with mean 0, standard deviation about 1 and features of about `scale_mm`."""
    z, y, x = (
        compute_smoothing_weights(size, min(round(size * step_mm / scale_mm) + 1, size))
        for size, step_mm in zip(PATCH_SHAPE, PATCH_SPACING_MM, strict=True)
    )
    planes = y @ torch.randn(z.shape[1], y.shape[1], x.shape[1]) @ x.T
    return (z @ planes.flatten(1)).reshape(PATCH_SHAPE)


@cache
def compute_smoothing_weights(size: int, coarse_size: int) -> Tensor:
    """Return Gaussian upsampling weights of shape (size, coarse_size) that preserve the variance of white noise."""
    distances = torch.linspace(0, coarse_size - 1, size)[:, None] - torch.arange(coarse_size)
    return F.normalize(torch.exp(-((distances / 0.65) ** 2)) * (distances.abs() < 2))


def draw_fractal_noise(scale_mm: float) -> Tensor:
    """Return `draw_noise` with two finer octaves added."""
    decay = random.uniform(0.25, 0.7)
    field = draw_noise(scale_mm) + decay * draw_noise(scale_mm / 2.3) + decay**2 * draw_noise(scale_mm / 5)
    return field / math.sqrt(1 + decay**2 + decay**4)


def draw_position(positions_mm: Tensor, region: Tensor) -> Tensor:
    """Return the position of a random voxel of the boolean `region`."""
    index = (torch.rand(PATCH_SHAPE) * region).argmax()
    return positions_mm.reshape(-1, 3).index_select(0, index[None])[0]


def compute_ellipsoid_distance(positions_mm: Tensor, center_mm: Tensor, radius_mm: float) -> Tensor:
    """Return the approximate signed distance from a random ellipsoid of mean radius `radius_mm`, negative inside."""
    offsets = positions_mm - center_mm
    return ((offsets @ (torch.eye(3) + 0.25 * torch.randn(3, 3))).square() @ torch.ones(3)).sqrt() - radius_mm


def apply_soft_threshold(values: Tensor, width: float) -> Tensor:
    """Return a ramp from 0 to 1 that is `width` wide and centered where `values` is 0."""
    return (values / width + 0.5).clamp(0, 1)


def blur_in_plane(volume: Tensor) -> Tensor:
    """Return the mean over 3 x 3 voxels."""
    padded = F.pad(volume, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
