"""What differs between scanners and exports: calibration, kernel, noise, field of view, clipping and voxel size."""

import random

import torch
import torch.nn.functional as F
from torch import Tensor

from training.fields import PATCH_SHAPE, blur_in_plane, draw_bernoulli, draw_log_uniform

type Shape = tuple[int, int, int]


def limit_field_of_view(volumes: Tensor) -> Tensor:
    """Return `volumes`, which are HU followed by labels, with air outside a circular or square field of view."""
    y, x = (torch.linspace(-size, size, size) + random.gauss(0, 15) for size in PATCH_SHAPE[1:])
    radius_mm = torch.hypot(y[:, None], x) if draw_bernoulli(0.6) else torch.maximum(y[:, None].abs(), x.abs())
    outside = torch.tensor([-1024.0] + [0] * (len(volumes) - 1))
    return torch.where(radius_mm < random.uniform(120, 190), volumes, outside[:, None, None, None])


def crop_and_resample(volumes: Tensor, center: list[int], shape: Shape) -> Tensor:
    """Return a crop of `shape` near `center`. Its voxels are often coarser than those of `volumes`."""
    in_plane_factor = random.uniform(1, 1.8) if draw_bernoulli(0.35) else 1
    slice_factor = random.uniform(1, 2.75) if draw_bernoulli(0.75 if in_plane_factor > 1 else 0.25) else 1
    factors = (slice_factor, in_plane_factor, in_plane_factor)
    for axis, (index, size, factor) in enumerate(zip(center, shape, factors, strict=True), 1):
        length = min(round(size * factor), volumes.shape[axis])
        start = index - round(length * random.uniform(0.15, 0.85))
        volumes = volumes.narrow(axis, min(max(start, 0), volumes.shape[axis] - length), length)
    if volumes.shape[1:] != shape:  # Thick slices average their voxels; thin slices with gaps do not.
        volumes = F.interpolate(volumes[None], shape, mode=random.choice(("area", "trilinear")))[0]
    return volumes.flip(-1) if draw_bernoulli(0.5) else volumes


def simulate_scanner(hu: Tensor, reference_hu: float) -> tuple[Tensor, float]:
    """Return `hu` with another kernel, noise, calibration and clipping, and `reference_hu` in that calibration."""
    shape = hu.shape
    hu = hu + random.uniform(-0.7, 1.2) * (hu - blur_in_plane(hu)) * draw_bernoulli(0.7)
    if draw_bernoulli(0.85):
        noise = torch.randn(shape)
        noise = noise + random.uniform(-1, 2) * blur_in_plane(noise)
        hu = hu + draw_log_uniform(2, 70) * noise * (1 + random.uniform(0, 0.5) * (hu / 1000).clamp(-1, 0))
    slope = 1.0
    intercept_hu = random.gauss(0, 7)
    if draw_bernoulli(0.2):  # Values that were recovered from 8-bit images.
        slope = random.uniform(0.86, 1.1)
        intercept_hu = random.gauss(0, 25)
        hu = (
            hu + random.uniform(0, 0.8) * (hu + 100).clamp(0, 200) + random.uniform(0, 14) * torch.randn(shape[0], 1, 1)
        )
    hu = (hu * slope + intercept_hu).clamp(-1024, random.choice((250, 400, 3000, 3000, 3000)))
    return hu, reference_hu * slope + intercept_hu + random.gauss(0, 10)
