"""Synthetic pleural effusions, which push the lung and the diaphragm away from the chest wall."""

import math
import random

import torch
from torch import Tensor

from training.fields import (
    apply_soft_threshold,
    compute_ellipsoid_distance,
    draw_bernoulli,
    draw_log_uniform,
    draw_noise,
    draw_position,
)
from training.sources import Patch, Source


def sample_with_effusions(source: Source, positions_mm: Tensor) -> tuple[Patch, Tensor, Tensor]:
    """Sample a patch, and in half of the calls add a layer of fluid, or of extrapleural fat, on one or both sides.

    Returns
    -------
    patch : Patch
    fluid : Tensor
        The fraction of each voxel that is fluid.
    atelectasis : Tensor
        The fraction of each voxel that is lung collapsed by the fluid. It is not painted yet.
    """
    channels = source.sample(positions_mm)
    original = Patch(*channels)
    if draw_bernoulli(0.5):
        return original, torch.zeros_like(original.hu), torch.zeros_like(original.hu)

    is_fat = draw_bernoulli(0.15)
    shift_mm = torch.zeros_like(positions_mm)
    for sign in random.choice(((1,), (-1,), (1, -1))):
        side = original.right if sign > 0 else 1 - original.right
        depth_mm = random.uniform(3, 10) if is_fat else draw_log_uniform(7, 30 if draw_bernoulli(0.4) else 110)
        shift_mm += side[..., None] * draw_shift(source, original, positions_mm, sign, depth_mm)
    shifted_channels = source.sample(positions_mm + shift_mm)
    shifted = Patch(*shifted_channels)
    # A voxel of the pleural space whose content would come from the chest wall is in the new layer.
    vacated = (1 - shifted.inside_wall) * (shift_mm.norm(dim=-1) / 3).clamp(max=1)
    layer = original.pleural_space * vacated
    layer_hu = (-90 if is_fat else random.triangular(-8, 28, 8)) + 3 * draw_noise(30)
    layer_hu = layer_hu + random.uniform(2, 10) * torch.randn_like(layer)

    patch = Patch(*torch.lerp(channels, shifted_channels, original.pleural_space))
    wall_hu = torch.lerp(original.hu, original.solid_hu, vacated)
    patch.hu = torch.lerp(wall_hu, torch.lerp(shifted.hu, layer_hu, vacated), original.pleural_space)
    patch.solid_hu = torch.lerp(patch.solid_hu, layer_hu, layer)
    patch.lung = torch.minimum(patch.lung, 1 - layer) * (1 - vacated * (1 - original.pleural_space))
    patch.abdomen = patch.abdomen * (1 - layer)
    atelectasis = torch.zeros_like(layer)
    if not is_fat and draw_bernoulli(0.45):
        thickness_mm = depth_mm * (random.uniform(0, 0.4) + 0.2 * draw_noise(40))
        is_dependent = apply_soft_threshold(shift_mm.norm(dim=-1) - max(0.35 * depth_mm, 12), 6)
        atelectasis = apply_soft_threshold(thickness_mm - patch.depth_mm, 3) * is_dependent
    return patch, layer * (not is_fat), atelectasis


def draw_shift(source: Source, patch: Patch, positions_mm: Tensor, sign: int, depth_mm: float) -> Tensor:
    """Return the offset, of shape (z, y, x, 3), from each voxel to the position that its content comes from."""
    _, y, z = positions_mm.unbind(-1)
    _, lung_depth_mm, lung_height_mm = source.extent_mm
    if draw_bernoulli(0.12):  # A loculated effusion lies anywhere on the costal pleura.
        wall = (patch.lung > 0.5) & (patch.depth_mm < 5) & (positions_mm[..., 0] * sign > 70) & (z > -20)
        center_mm = draw_position(positions_mm, wall)
        profile = (-compute_ellipsoid_distance(positions_mm, center_mm, random.uniform(40, 80)) / 40).clamp(0, 1)
        return min(depth_mm, 30) * profile[..., None] * center_mm / center_mm.norm()

    bottom_mm = -lung_height_mm / 2 - random.uniform(-10, 15) - min(depth_mm, 45) * random.uniform(0.3, 1.2)
    top_mm = random.uniform(0, 200) + depth_mm
    profile = ((z - bottom_mm) / random.uniform(20, 70)).clamp(0, 1).sqrt()
    profile = profile * ((top_mm - z) / random.uniform(60, 220)).clamp(0, 1)
    profile = profile * (1 - (y + lung_depth_mm / 2) / random.uniform(85, 140)).clamp(0, 1)
    profile = profile * (1 + 0.18 * draw_noise(50)).clamp(min=0)
    angle = random.gauss(0, 0.3)
    direction = torch.tensor([sign * math.sin(angle), -math.cos(angle), 0])
    return depth_mm * profile[..., None] * direction
