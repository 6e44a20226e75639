"""Normal variation: the chest's shape and pose, the depth of the breath, body fat, contrast agent and bowel gas."""

import math
import random

import torch
from torch import Tensor

from training.fields import (
    PATCH_SHAPE,
    PATCH_SPACING_MM,
    apply_soft_threshold,
    blur_in_plane,
    compute_ellipsoid_distance,
    draw_bernoulli,
    draw_fractal_noise,
    draw_log_uniform,
    draw_noise,
    draw_position,
)
from training.sources import SOLID_HU, Patch


def draw_warp() -> Tensor:
    """Return the position in the source of each voxel of the patch, with shape (z, y, x, 3)."""
    axes = (
        (torch.arange(length) - (length - 1) / 2) * step
        for length, step in zip(PATCH_SHAPE, PATCH_SPACING_MM, strict=True)
    )
    z, y, x = torch.meshgrid(*axes, indexing="ij")
    if draw_bernoulli(0.25):  # Inference pads a scan by repeating its first and last slice.
        z = z.clamp(-random.uniform(70, 128), random.uniform(70, 128))
    angle = random.gauss(0, 0.12) if draw_bernoulli(0.92) else random.choice((1, 2, 2, 3)) * math.pi / 2
    x, y = x * math.cos(angle) - y * math.sin(angle), x * math.sin(angle) + y * math.cos(angle)
    size = random.uniform(0.88, 1.35) if draw_bernoulli(0.88) else random.uniform(0.5, 0.9)
    x = (x + random.gauss(0, 15)) / (size * random.uniform(0.88, 1.12)) * random.choice((1, -1))
    y = (y + random.gauss(0, 12)) / (size * random.uniform(0.82, 1.22))
    z = (z + random.gauss(15, 45)) / (size * random.uniform(0.85, 1.4)) * (1 if draw_bernoulli(0.97) else -1)
    x, y, z = x + random.gauss(0, 0.06) * z, y + random.gauss(0, 0.1) * z, z + random.gauss(0, 0.12) * y
    if draw_bernoulli(0.35):  # Volume loss shifts the mediastinum and raises one side of the diaphragm.
        shift_mm = random.uniform(-32, 32)
        z = z - shift_mm * torch.tanh(x / 50) * torch.sigmoid(-z / 40)
        x = x + shift_mm * torch.exp(-((x / 70) ** 2) - ((y - 30) / 70) ** 2)
    strength = random.uniform(0.4, 1.2)
    return torch.stack([axis + strength * (7 * draw_noise(130) + 1.5 * draw_noise(45)) for axis in (x, y, z)], dim=-1)


def vary_aeration(patch: Patch, median_hu: float) -> None:
    """Change the healthy lung's density, its gradient and the contrast of its vessels."""
    if draw_bernoulli(0.25):  # The patients breathed freely, so their dependent lung is the densest that is normal.
        return
    target_hu = random.triangular(-970, -700, -860)
    if median_hu < -825 and draw_bernoulli(0.2):  # Only the phantom is this clear; it also stands for expiration.
        target_hu = random.uniform(-750, -540)
    local_hu = target_hu + random.uniform(0, 1.05) ** 2 * (patch.parenchyma_hu - median_hu)
    air_ratio = (SOLID_HU - local_hu.clamp(min=-985)) / (SOLID_HU - patch.parenchyma_hu)
    hu = torch.lerp(patch.solid_hu, patch.hu, air_ratio)
    interior = apply_soft_threshold(patch.depth_mm - 4, 3)
    if draw_bernoulli(0.7):  # A held breath has no motion blur: the faint haze goes and the vessels stay.
        excess_hu = (hu - local_hu).clamp(min=0)
        haze_hu = torch.where(hu > local_hu, excess_hu * torch.exp(-excess_hu / 300), hu - local_hu)
        hu = hu - random.uniform(0.3, 0.8) * patch.lung * haze_hu
    hu = hu + random.uniform(0, 1) * interior * (hu - blur_in_plane(blur_in_plane(hu))).clamp(-60, 200)
    if draw_bernoulli(0.2):  # Emphysema and bullae.
        bullae = apply_soft_threshold(draw_fractal_noise(draw_log_uniform(10, 70)) - random.uniform(0.2, 1.5), 0.4)
        hu = torch.lerp(hu, hu.new_tensor(-990), bullae * patch.lung)
    patch.hu = hu.clamp(min=-1010)


def vary_soft_tissue(patch: Patch, positions_mm: Tensor, fluid: Tensor) -> None:
    """Change the density of the organs, add gas under the diaphragm, and thin the chest wall."""
    smooth_hu = blur_in_plane(patch.hu)
    organs = apply_soft_threshold(smooth_hu - 10, 35) * (patch.outside_mm < 1) * (1 - patch.lung)
    change_hu = 8 * draw_noise(80) + patch.abdomen * random.uniform(-22, 15)
    if draw_bernoulli(0.4):  # Contrast agent fills the vessels and the heart, and enhances the liver and spleen less.
        pools = apply_soft_threshold(draw_noise(35) + random.uniform(0, 1.5), 0.5)
        change_hu += torch.lerp(pools * random.uniform(50, 330), 50 + 25 * draw_noise(90), patch.abdomen)
    change_hu = organs * change_hu + apply_soft_threshold(smooth_hu - 150, 100) * smooth_hu * random.uniform(-0.3, 0.5)
    if draw_bernoulli(0.25):  # A lean patient has little fat between the organs and between the muscles.
        fat = (smooth_hu > -150) * (patch.solid_hu - patch.hu < 30) * (25 - smooth_hu).clamp(min=0)
        change_hu += random.uniform(0.4, 1) * fat
    change_hu *= 1 - fluid
    if draw_bernoulli(0.3):  # Blankets, foam and scatter make the air around the patient as dense as lung.
        haze_hu = (random.uniform(30, 150) + 40 * draw_fractal_noise(25)).clamp(min=0)
        change_hu += haze_hu * (patch.outside_mm > 15) * (patch.hu < -800)
    gas = torch.zeros(PATCH_SHAPE)
    if draw_bernoulli(0.5):
        center_mm = draw_position(positions_mm, patch.abdomen > 0.5)
        distance_mm = compute_ellipsoid_distance(positions_mm, center_mm, random.uniform(15, 100))
        gas = apply_soft_threshold(-distance_mm + 5 * draw_noise(30), 3) * patch.abdomen
        match random.choice(("stomach", "loops", "feces", "distended")):
            case "stomach":
                gas *= apply_soft_threshold(positions_mm[..., 1] - center_mm[1], 2)
            case "loops":
                gas *= apply_soft_threshold(draw_noise(30).abs() - random.uniform(0.1, 0.6), 0.2)
            case "feces":
                gas *= (random.uniform(0.1, 0.6) + 0.3 * draw_noise(5)).clamp(0, 1)
    if draw_bernoulli(0.3):
        skin_mm = random.uniform(16, 45) + 3 * draw_noise(60)
        gas = torch.maximum(gas, apply_soft_threshold(patch.outside_mm - skin_mm, 3))
    patch.hu, patch.solid_hu = ((hu + change_hu) * (1 - gas) - 1000 * gas for hu in (patch.hu, patch.solid_hu))
