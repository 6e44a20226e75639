"""Synthetic lesions of the lung. Each replaces a fraction of the air with tissue, so vessels stay visible."""

import random

import torch
from torch import Tensor

from training.fields import (
    PATCH_SHAPE,
    apply_soft_threshold,
    compute_ellipsoid_distance,
    draw_bernoulli,
    draw_fractal_noise,
    draw_log_uniform,
    draw_noise,
    draw_position,
)
from training.sources import SOLID_HU, Patch


def paint_lesions(patch: Patch, positions_mm: Tensor, atelectasis: Tensor) -> Tensor:
    """Paint `atelectasis` and up to three patterns of disease into `patch.hu`, and return the opacity label."""
    label = atelectasis
    filling = atelectasis
    patterns = (draw_patches, draw_foci, draw_faint_patches, draw_lobe, draw_nodules)
    for _ in range(random.choices((0, 1, 2, 3), (18, 47, 27, 8))[0]):
        draw_pattern = random.choices(patterns, (22, 24, 28, 15, 11))[0]
        extent, fraction = draw_pattern(patch, positions_mm)
        label = torch.maximum(label, apply_soft_threshold(extent - 0.4, 0.3))
        filling = 1 - (1 - filling) * (1 - extent * fraction)

    if draw_bernoulli(0.6):  # Air bronchograms: two fields are both near 0 along curves.
        scale_mm = random.uniform(14, 30)
        bronchi = apply_soft_threshold(0.2 - torch.hypot(draw_noise(scale_mm), draw_noise(scale_mm)), 0.25)
        filling = filling * (1 - bronchi * apply_soft_threshold(patch.depth_mm - 7, 4))
    tissue_hu = random.uniform(25, 60) if draw_bernoulli(0.75) else random.uniform(55, 115)
    texture_hu = random.uniform(0, 12) * draw_noise(18) + random.uniform(0, 12) * torch.randn(PATCH_SHAPE)
    solid_hu = patch.solid_hu + patch.lung * (tissue_hu - SOLID_HU + texture_hu)
    if draw_bernoulli(0.1):  # The partial-volume rim keeps its air, as in a lung that was filled through a mask.
        solid_hu = torch.lerp(patch.hu, solid_hu, apply_soft_threshold(patch.lung - 0.5, 0.6))
    patch.hu = torch.lerp(patch.hu, solid_hu, filling)
    if draw_bernoulli(0.25):
        label = torch.maximum(label, paint_cavities(patch, positions_mm, label, solid_hu))
    if draw_bernoulli(0.15):
        calcium = apply_soft_threshold(draw_noise(random.uniform(6, 12)) - 3.1, 0.4) * (patch.depth_mm > 4)
        patch.hu = torch.lerp(patch.hu, torch.tensor(random.uniform(200, 1200)), calcium)
        label = torch.maximum(label, calcium)
    return label * patch.lung


def draw_filling(solid_probability: float) -> Tensor:
    """Return the fraction of air that a lesion replaces: 1 for consolidation, less for textured ground glass."""
    if draw_bernoulli(solid_probability):
        return (random.uniform(0.9, 1.8) + 0.3 * draw_fractal_noise(draw_log_uniform(10, 40))).clamp(0.25, 1)
    texture = random.uniform(0.1, 0.5) * draw_noise(40) + random.uniform(0.05, 0.5) * draw_fractal_noise(13)
    fraction = draw_log_uniform(0.12, 0.65) * texture.exp()
    if draw_bernoulli(0.3):  # Reticulation.
        fraction = fraction + random.uniform(0.05, 0.3) * (1 - draw_noise(12).abs() / 0.4).clamp(min=0)
    return fraction.clamp(0.05, 1)


def draw_side(patch: Patch) -> Tensor:
    return patch.right if draw_bernoulli(0.5) else 1 - patch.right


def draw_patches(patch: Patch, positions_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Return the extent and filling of multifocal or diffuse disease, which often prefers the posterior periphery."""
    _, y, z = positions_mm.unbind(-1)
    field = draw_fractal_noise(draw_log_uniform(22, 80))
    field = field + random.uniform(0, 1.8) * (torch.exp(-patch.depth_mm / random.uniform(8, 25)) - 0.5)
    field = field - y * random.uniform(-0.003, 0.018) - z * random.gauss(0.003, 0.006)
    threshold = random.uniform(0.6, 2.4) if draw_bernoulli(0.65) else random.uniform(-1.2, 0.6)
    extent = apply_soft_threshold(field - threshold, draw_log_uniform(0.15, 0.9))
    return extent * (draw_side(patch) if draw_bernoulli(0.2) else 1), draw_filling(0.2)


def draw_faint_patches(patch: Patch, positions_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Return the extent and filling of many small patches of faint ground glass."""
    field = draw_fractal_noise(random.uniform(20, 45)) + random.uniform(0, 0.8) * torch.exp(-patch.depth_mm / 15)
    extent = apply_soft_threshold(field - random.uniform(1.3, 2.3), random.uniform(0.3, 0.9))
    return extent, draw_log_uniform(0.13, 0.35) * (0.3 * draw_noise(40) + 0.25 * draw_noise(7)).exp().clamp(max=2.5)


def draw_foci(patch: Patch, positions_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Return the extent and filling of a few nodules, masses or rounded foci."""
    region = (patch.lung > 0.5) & (patch.depth_mm < random.choice((8, 20, 100)))
    max_radius_mm = draw_log_uniform(10, 55) if draw_bernoulli(0.8) else random.uniform(4, 9)
    distances_mm = [
        compute_ellipsoid_distance(
            positions_mm, draw_position(positions_mm, region), max_radius_mm * random.uniform(0.4, 1)
        )
        for _ in range(random.randint(1, 6 if max_radius_mm < 30 else 2))
    ]
    roughness_mm = random.uniform(0, 0.25) * max_radius_mm * draw_fractal_noise(max_radius_mm)
    extent = apply_soft_threshold(
        roughness_mm - torch.stack(distances_mm).amin(0), random.uniform(2, 2 + min(max_radius_mm / 3, 8))
    )
    return extent, draw_filling(0.3 if max_radius_mm > 10 else 0.85)


def draw_lobe(patch: Patch, positions_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Return the extent and filling of the part of one lung beyond a curved plane: an apex, a base or a segment."""
    direction = torch.tensor(random.choice(((0, 0, 1.0), (0, 0, 1.0), (0, -0.8, -0.6), (0, -1.0, 0), (0, 0, 0))))
    direction = direction + 0.3 * torch.randn(3)
    height_mm = positions_mm @ (direction / direction.norm())
    side = draw_side(patch)
    top_mm = torch.where(patch.lung * side > 0.5, height_mm, -1000).max()
    border_mm = top_mm - random.triangular(20, 170, 45) + random.uniform(2, 14) * draw_fractal_noise(50)
    return side * apply_soft_threshold(height_mm - border_mm, draw_log_uniform(3, 20)), draw_filling(0.8)


def draw_nodules(patch: Patch, positions_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Return the extent and filling of a cluster of small nodules, as in bronchogenic spread."""
    center_mm = draw_position(positions_mm, patch.lung > 0.5)
    cluster = apply_soft_threshold(-compute_ellipsoid_distance(positions_mm, center_mm, random.uniform(25, 80)), 20)
    nodules = apply_soft_threshold(draw_noise(random.uniform(4, 9)) - random.uniform(0.3, 1.5), 0.9)
    return cluster * nodules, torch.tensor(random.uniform(0.3, 1))


def paint_cavities(patch: Patch, positions_mm: Tensor, label: Tensor, solid_hu: Tensor) -> Tensor:
    """Paint up to three cavities, within the lesions of `label` or anywhere, and return their walls."""
    region = (patch.depth_mm > 8) & (label > (0.5 if draw_bernoulli(0.6) else -1))
    walls = torch.zeros(PATCH_SHAPE)
    for _ in range(random.randint(1, 3)):
        radius_mm = draw_log_uniform(5, 38)
        distance_mm = compute_ellipsoid_distance(positions_mm, draw_position(positions_mm, region), radius_mm)
        distance_mm = distance_mm + random.uniform(0, 0.15) * radius_mm * draw_noise(20)
        outer = apply_soft_threshold(draw_log_uniform(2, 10) - distance_mm, 2.5)
        lumen = apply_soft_threshold(torch.minimum(-distance_mm, patch.depth_mm - 3), 2.5) * patch.lung
        patch.hu = torch.lerp(torch.lerp(patch.hu, solid_hu, outer), torch.tensor(-990.0), lumen)
        walls = torch.maximum(walls, outer)
    return walls
