"""Synthetic chests with simulated findings of known size, for the demo study and for tests.

Coordinates are in mm from the center of the chest: towards the patient's right, anterior and superior.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tbpipe.datasets.canvas import Canvas, Field, create_ellipsoid_level_set
from tbpipe.imaging.scan import AIR_HU, SIDES, Mask, Scan

Side = Literal["right", "left"]
Triple = tuple[float, float, float]

FIELD_OF_VIEW_MM = (336, 280, 280)
GAS_HU = -1000
FAT_HU = -100
FLUID_HU = 10
MUSCLE_HU = 50
LIVER_HU = 60
MARROW_HU = 200
BONE_HU = 700
APEX_MM = 112


@dataclass(frozen=True)
class Lesion:
    """A solid ellipsoid: a nodule, a consolidation or, with a high `hu`, a calcification."""

    side: Side
    offset_mm: Triple = (0, 0, 0)
    """From the center of that lung: lateral, anterior, superior."""
    radii_mm: Triple = (10, 10, 10)
    hu: float = 35

    @property
    def volume_ml(self) -> float:
        return 4 / 3 * np.pi * float(np.prod(self.radii_mm)) / 1000


@dataclass(frozen=True)
class Cavity(Lesion):
    """An ellipsoid of gas, which `radii_mm` and `volume_ml` describe, inside a wall of density `hu`."""

    wall_mm: float = 5


@dataclass(frozen=True)
class Lung:
    effusion_mm: float = 0
    """The maximum depth of pleural fluid behind the lung. The mask excludes the fluid."""
    shrinkage: float = 0
    """At 1, the lung loses about 40% of its volume: the diaphragm rises and the mediastinum shifts."""


@dataclass(frozen=True)
class Chest:
    """The defaults are a healthy chest without contrast."""

    scale: Triple = (1, 1, 1)
    """Scale factors for the anatomy's width, depth and height, up to about 1.05. Lesions keep their size."""
    lung_hu: float = -840
    blood_hu: float = 45
    """About 300 with contrast."""
    right: Lung = Lung()
    left: Lung = Lung()
    lesions: tuple[Lesion, ...] = ()

    def compute_lesion_center_mm(self, lesion: Lesion) -> NDArray[np.float64]:
        lateral, anterior, superior = lesion.offset_mm
        return np.multiply((_get_lateral_sign(lesion.side) * (76 + lateral), anterior - 12, superior + 15), self.scale)


def render_chest(
    chest: Chest, spacing_mm: Triple = (3.5, 3.5, 5), noise_hu: float = 0, seed: int = 0
) -> tuple[Scan, Mask]:
    """Rasterize `chest` with partial-volume averaging and Gaussian noise. The mask includes lesions and vessels."""
    # The anatomy is painted at scale 1, and the grid's affine is scaled by `chest.scale` afterwards.
    scale = np.array(chest.scale)
    canvas = Canvas(FIELD_OF_VIEW_MM / scale * (1 - 1e-9), spacing_mm / scale, GAS_HU)
    _paint_chest_wall(canvas)
    mask = np.zeros(canvas.hu.shape, dtype=np.uint8)
    for label, (side, lung) in enumerate(zip(SIDES, (chest.right, chest.left), strict=True), start=1):
        box, fraction = _paint_lung(canvas, _get_lateral_sign(side), lung, chest.lung_hu)
        mask[box][fraction > 0.5] = label
    hu_without_vessels = canvas.hu.copy()
    for side in SIDES:
        _paint_vessels(canvas, _get_lateral_sign(side), chest.blood_hu)
    np.copyto(canvas.hu, hu_without_vessels, where=mask == 0)
    _paint_mediastinum(canvas, chest.blood_hu)
    for lesion in chest.lesions:
        center = chest.compute_lesion_center_mm(lesion) / scale
        radii = np.array(lesion.radii_mm)
        if isinstance(lesion, Cavity):
            canvas.paint_ellipsoid(center, (radii + lesion.wall_mm) / scale, lesion.hu)
        canvas.paint_ellipsoid(center, radii / scale, GAS_HU if isinstance(lesion, Cavity) else lesion.hu)

    hu = canvas.hu
    if noise_hu:
        hu += noise_hu * np.random.default_rng(seed).standard_normal(hu.shape, dtype=np.float32)
    return Scan(np.maximum(hu, AIR_HU), np.diag([*scale, 1]) @ canvas.affine), mask


def _get_lateral_sign(side: str) -> int:
    return 1 if side == "right" else -1


def _compute_rib_cage_distance(x: Field, y: Field, z: Field) -> Field:
    """Approximate the signed distance from the inner surface of the chest wall, which narrows towards the apex."""
    return (np.sqrt(((x / 132) ** 2 + (y / 96) ** 2) + np.maximum((z + 50) / (APEX_MM + 68), 0) ** 5) - 1) * 105


def _paint_chest_wall(canvas: Canvas) -> None:
    for radii, hu in (((158, 124), FAT_HU), ((151, 117), MUSCLE_HU)):
        canvas.paint_shape(partial(_compute_cylinder_distance, (0, 0), radii), hu)
    canvas.paint_shape(
        lambda x, y, z: np.hypot((_compute_rib_cage_distance(x, y, z) - 6) / 4, ((z + 0.3 * y) % 27 - 13.5) / 6.5) - 1,
        BONE_HU,
    )


def _compute_cylinder_distance(
    center_mm: tuple[float, float], radii_mm: tuple[float, float], x: Field, y: Field, _: Field
) -> Field:
    return (np.hypot((x - center_mm[0]) / radii_mm[0], (y - center_mm[1]) / radii_mm[1]) - 1) * min(radii_mm)


_HEART_MM = ((-29, 32, -36), (62, 50, 56))


def _paint_lung(canvas: Canvas, sign: int, lung: Lung, hu: float) -> tuple[tuple[slice, ...], Field]:
    # The liver raises the right dome above the left.
    dome_mm = (-62 if sign > 0 else -72) + 42 * lung.shrinkage
    diaphragm = create_ellipsoid_level_set((sign * 55, 12, dome_mm - 90), (98, 118, 90))
    heart = create_ellipsoid_level_set(*_HEART_MM)

    def compute_pleural_distance(x: Field, y: Field, z: Field) -> Field:
        # The mediastinum is narrow behind the sternum, and wide around the airways and the spine.
        mediastinum = 17 + 10 * np.exp(-(((y + 35) / 45) ** 2)) + 16 * lung.shrinkage - sign * x
        return np.maximum(
            np.maximum(_compute_rib_cage_distance(x, y, z), mediastinum),
            -np.minimum(diaphragm(x, y, z), heart(x, y, z) - 2),
        )

    def compute_aerated_distance(x: Field, y: Field, z: Field) -> Field:
        # Fluid lies in a crescent behind the lung of a supine patient, and is deepest at the base.
        depth = lung.effusion_mm * np.clip((90 - z) / 130, 0, 1)
        return np.maximum(compute_pleural_distance(x, y, z), _compute_rib_cage_distance(x, np.minimum(y - depth, 0), z))

    low = (min(0, sign * 134), -98, -140)
    high = (max(0, sign * 134), 98, 135)
    if sign > 0:
        canvas.paint_shape(
            lambda x, y, z: np.maximum(diaphragm(x, y, z), _compute_rib_cage_distance(x, y, z)),
            LIVER_HU,
            low,
            (134, 98, dome_mm),
        )
    if lung.effusion_mm:
        canvas.paint_shape(compute_pleural_distance, FLUID_HU, low, high)
    return canvas.paint_shape(compute_aerated_distance if lung.effusion_mm else compute_pleural_distance, hu, low, high)


def _paint_vessels(canvas: Canvas, sign: int, hu: float) -> None:
    """Paint six trunks that radiate from the hilum, each with two thinner branches."""
    hilum = np.array([sign * 32, -8, 12])
    for lateral, anterior, superior in (
        (14, -4, 42),
        (26, 26, 22),
        (22, -30, 20),
        (42, 14, -10),
        (36, -14, -30),
        (20, -36, -32),
    ):
        trunk = np.array([sign * lateral, anterior, superior])
        canvas.paint_tube(hilum, hilum + trunk, 3.2, hu)
        normal = np.cross(trunk, (0.3 * sign, 0.3, 0.3))
        for deflection in (normal, -normal):
            canvas.paint_tube(hilum + trunk, hilum + 1.75 * trunk + deflection * sign, 1.7, hu)


def _paint_mediastinum(canvas: Canvas, blood_hu: float) -> None:
    center, radii = np.array(_HEART_MM)
    canvas.paint_ellipsoid(center, radii, MUSCLE_HU)
    canvas.paint_ellipsoid(center, radii - 10, blood_hu)
    for center, radii, hu in (
        ((-12, -34), (11, 11), blood_hu),  # the aorta
        ((0, -66), (21, 18), BONE_HU),
        ((0, -66), (18, 15), MARROW_HU),
        ((0, -98), (12, 12), BONE_HU),  # the arch around the spinal canal
        ((0, -94), (7, 7), FLUID_HU),
        ((0, 101), (14, 5), BONE_HU),  # the sternum
    ):
        low = np.subtract(center, radii)
        high = np.add(center, radii)
        canvas.paint_shape(partial(_compute_cylinder_distance, center, radii), hu, (*low, -1e4), (*high, 1e4))
    for sign in (1, -1):
        canvas.paint_tube((-8, 14, 14), (sign * 33, -5, 10), 7, blood_hu)  # the pulmonary arteries
    carina = (0, -8, 45)
    for wall_mm, hu in ((2, MUSCLE_HU), (0, GAS_HU)):
        canvas.paint_tube((0, 4, 170), carina, 8.5 + wall_mm, hu)
        canvas.paint_tube(carina, (36, -16, 18), 6 + wall_mm, hu)
        canvas.paint_tube(carina, (-38, -16, 22), 5.5 + wall_mm, hu)
