"""Faults that `benchmarks.qc_flags` introduces into a real scan and its mask, and the flag that each must raise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.morphology import dilate_by_radius
from tbpipe.imaging.scan import AIR_HU, LEFT, RIGHT, Mask, Scan

SOLID_HU = 40


@dataclass(frozen=True)
class Perturbation:
    description: str
    apply: Callable[[Scan, Mask], tuple[Scan, Mask]]
    expected_flag: str | None
    """None for a harmless change, which must raise no flag."""
    changes_scan: bool = True
    """If so, the result can be segmented again."""


def swap_sides(mask: Mask) -> Mask:
    return np.array([0, LEFT, RIGHT], np.uint8)[mask]


def compute_fraction_below(lung: NDArray[np.bool_], axis: int = 2) -> NDArray[np.float64]:
    """Return, for each plane along `axis`, the fraction of the lung up to and including it."""
    profile = lung.sum(axis=tuple(other for other in range(3) if other != axis))
    return np.cumsum(profile) / profile.sum()


def select_slice_range(mask: Mask, labels: tuple[int, ...], start: float, stop: float) -> NDArray[np.bool_]:
    """Select the axial slices of these lungs between two fractions of their volume, counted from the base."""
    lungs = np.isin(mask, labels)
    fractions = compute_fraction_below(lungs)
    return lungs & (fractions > start) & (fractions <= stop)


def solidify_lungs(scan: Scan, mask: Mask, labels: tuple[int, ...], start: float, stop: float) -> tuple[Scan, Mask]:
    region = select_slice_range(mask, labels, start, stop)
    # The margin includes the partial volume on the pleura.
    solid = dilate_by_radius(region, 3, scan.spacing_mm) & (scan.hu < SOLID_HU) & (region | (mask == 0))
    return Scan(np.where(solid, np.float32(SOLID_HU), scan.hu), scan.affine), mask * ~region


def erase_mask(scan: Scan, mask: Mask, label: int, start: float, stop: float) -> tuple[Scan, Mask]:
    return scan, mask * ~select_slice_range(mask, (label,), start, stop)


def widen_mask(scan: Scan, mask: Mask, radius_mm: float) -> tuple[Scan, Mask]:
    return scan, np.where(
        dilate_by_radius(mask == RIGHT, radius_mm, scan.spacing_mm) & (mask == 0), np.uint8(RIGHT), mask
    )


def crop_slices(scan: Scan, mask: Mask, start: float, stop: float) -> tuple[Scan, Mask]:
    fractions = compute_fraction_below(mask > 0)
    is_kept = (fractions >= start) & (np.concatenate([[0], fractions[:-1]]) <= stop)
    return Scan(np.asfortranarray(scan.hu[:, :, is_kept]), scan.affine), np.asfortranarray(mask[:, :, is_kept])


def crop_field_of_view(scan: Scan, mask: Mask, fraction: float) -> tuple[Scan, Mask]:
    is_kept = (compute_fraction_below(mask == LEFT, axis=0) >= fraction)[:, None, None]
    return Scan(np.where(is_kept, scan.hu, np.float32(AIR_HU)), scan.affine), mask * is_kept


def flip_axes(scan: Scan, mask: Mask, axes: tuple[int, ...]) -> tuple[Scan, Mask]:
    flipped_mask = np.flip(swap_sides(mask) if 0 in axes else mask, axes)
    return Scan(np.asfortranarray(np.flip(scan.hu, axes)), scan.affine), np.asfortranarray(flipped_mask)


def rotate_quarter_turn(scan: Scan, mask: Mask) -> tuple[Scan, Mask]:
    return Scan(np.asfortranarray(np.rot90(scan.hu)), scan.affine), np.asfortranarray(np.rot90(mask))


def scale_spacing(scan: Scan, mask: Mask, factors: tuple[float, float, float]) -> tuple[Scan, Mask]:
    return Scan(scan.hu, scan.affine @ np.diag([*factors, 1])), mask


def clip_hu(scan: Scan, mask: Mask, floor_hu: float, ceiling_hu: float) -> tuple[Scan, Mask]:
    return Scan(scan.hu.clip(floor_hu, ceiling_hu), scan.affine), mask


def add_bowel_gas(scan: Scan, mask: Mask) -> tuple[Scan, Mask]:
    """Fill the abdomen under the left lung with gas, up to 4 mm from it."""
    lung = mask == LEFT
    has_lung = lung.any(axis=2, keepdims=True)
    is_below = np.arange(mask.shape[2]) < lung.argmax(axis=2, keepdims=True)
    under_dome = has_lung & is_below & (compute_fraction_below(lung) < 0.2)
    gas = under_dome & ~dilate_by_radius(mask > 0, 4, scan.spacing_mm)
    return Scan(np.where(gas, np.float32(-1000), scan.hu), scan.affine), mask


PERTURBATIONS = (
    Perturbation("left lung solid", partial(solidify_lungs, labels=(LEFT,), start=0, stop=1), "left_lung_missing"),
    Perturbation(
        "top 15% of the left lung solid", partial(solidify_lungs, labels=(LEFT,), start=0.85, stop=1), "left_lung_short"
    ),
    Perturbation(
        "top 15% of both lungs solid", partial(solidify_lungs, labels=(RIGHT, LEFT), start=0.85, stop=1), "lung_short"
    ),
    Perturbation(
        "lower half of the right lung solid",
        partial(solidify_lungs, labels=(RIGHT,), start=0, stop=0.5),
        "right_lung_short",
    ),
    Perturbation("top 15% not scanned", partial(crop_slices, start=0, stop=0.85), "lung_cut_off"),
    Perturbation("lowest 25% not scanned", partial(crop_slices, start=0.25, stop=1), "left_lung_cut_off"),
    Perturbation(
        "lateral 15% of the left lung out of view", partial(crop_field_of_view, fraction=0.15), "left_lung_cut_off"
    ),
    Perturbation("mask 15 mm too wide", partial(widen_mask, radius_mm=15), "right_mask_outside_chest", False),
    Perturbation(
        "mask without the top 10% of a lung",
        partial(erase_mask, label=RIGHT, start=0.9, stop=1),
        "right_mask_incomplete",
        False,
    ),
    Perturbation(
        "mask without the lowest 30% of a lung",
        partial(erase_mask, label=LEFT, start=0, stop=0.3),
        "left_mask_incomplete",
        False,
    ),
    Perturbation("rotated to prone", partial(flip_axes, axes=(0, 1)), "prone"),
    Perturbation("rotated by 90 degrees", rotate_quarter_turn, "lateral_decubitus"),
    Perturbation("slices reversed", partial(flip_axes, axes=(2,)), "upside_down"),
    Perturbation("pixel size doubled", partial(scale_spacing, factors=(2, 2, 1)), "lung_size_implausible"),
    Perturbation("slice spacing doubled", partial(scale_spacing, factors=(1, 1, 2)), "lung_size_implausible"),
    Perturbation("slice spacing a third", partial(scale_spacing, factors=(1, 1, 1 / 3)), "lung_size_implausible"),
    Perturbation("voxel size halved", partial(scale_spacing, factors=(0.5, 0.5, 0.5)), "lung_size_implausible"),
    Perturbation("HU clipped at 400", partial(clip_hu, floor_hu=AIR_HU, ceiling_hu=400), "hu_clipped"),
    Perturbation("HU clipped at 150", partial(clip_hu, floor_hu=AIR_HU, ceiling_hu=150), "hu_clipped_tissue"),
    Perturbation("HU clipped at -700", partial(clip_hu, floor_hu=-700, ceiling_hu=np.inf), "hu_clipped"),
    Perturbation("mirrored", partial(flip_axes, axes=(0,)), None),
    Perturbation("1% cut at apex and base", partial(crop_slices, start=0.01, stop=0.99), None),
    Perturbation("mask 3 mm too wide", partial(widen_mask, radius_mm=3), None, False),
    Perturbation("gas under the left diaphragm", add_bowel_gas, None),
)
