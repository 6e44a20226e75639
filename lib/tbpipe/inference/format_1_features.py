"""The measurement definitions of model format 1, frozen.

A format-1 model's classifiers were trained on these features, so every value must stay as it is, bit for bit.
They miss most real disease and are never shown to users. Only `tbpipe.inference.compatibility` imports this module.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tbpipe.imaging.morphology import (
    Region,
    Spacing,
    close_by_radius,
    compute_component_means,
    dilate_by_radius,
    erode_by_radius,
    label_components,
    require_bounding_box,
    select_components,
)
from tbpipe.imaging.scan import AIR_HU, LEFT, RIGHT, SIDES, Mask, Scan

# Sampling

Values = NDArray[np.float32]


def _make_fibonacci_sphere(count: int) -> NDArray[np.float64]:
    height = 1 - (2 * np.arange(count) + 1) / count
    angle, ring = np.arange(count) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - height**2)
    return np.column_stack([ring * np.cos(angle), ring * np.sin(angle), height])


DIRECTIONS = _make_fibonacci_sphere(120)
"""(direction, axis): evenly spread unit vectors."""


def blur(values: Values, sigma_mm: float, spacing_mm: Spacing) -> Values:
    return ndimage.gaussian_filter(values.T, sigma_mm / spacing_mm[::-1], truncate=2.5, mode="nearest").T


def interpolate_points(values: NDArray, points: NDArray[np.float64]) -> Values:
    """Interpolate at points (..., axis) that are given in voxels. Beyond the array, its edge repeats."""
    return ndimage.map_coordinates(values, np.moveaxis(points, -1, 0), np.float32, order=1, mode="nearest")


# The measurement grid

FINEST_MM = (1.5, 1.5, 2.5)
"""Finer scans are averaged down to this. It bounds the work, and evens out noise, kernels and slice thickness."""
MARGIN_MM = (35, 70, 10)
"""Around the lungs. It takes in the ribs, also behind a large effusion."""


@dataclass(frozen=True, eq=False)
class Grid:
    hu: Values
    mask: Mask
    spacing_mm: Spacing
    voxel_ml: float

    @classmethod
    def crop_to_lungs(cls, scan: Scan, mask: Mask) -> Self:
        margins = np.ceil(MARGIN_MM / scan.spacing_mm).astype(int).tolist()
        box = require_bounding_box(mask, margins) if mask.any() else (slice(1),) * 3
        fine = np.array(mask[box].shape)
        coarse = np.clip(np.rint(fine * scan.spacing_mm / FINEST_MM).astype(int), 1, fine)
        # Voxels that are exactly half lung are common. Counting all or none of them would bias the volume.
        half = 0.5 + 1e-3 * (-1) ** np.arange(coarse[1], dtype=np.float32)[:, None]
        labels = np.zeros(coarse, dtype=np.uint8, order="F")
        for label in (RIGHT, LEFT):
            labels[_downsample((mask[box] == label).astype(np.float32), coarse) > half] = label
        growth = fine / coarse
        return cls(_downsample(scan.hu[box], coarse), labels, scan.spacing_mm * growth, scan.voxel_ml * growth.prod())


def _downsample(values: Values, shape: NDArray[np.int_]) -> Values:
    """Each new voxel is the mean of what it covers, as if the scanner had made it."""
    for axis, (fine, coarse) in enumerate(zip(values.shape, shape, strict=True)):
        if coarse < fine:
            edges = np.linspace(0, fine, coarse + 1)[:, None]
            weights = np.diff(np.clip(edges - np.arange(fine), 0, 1), axis=0) * coarse / fine
            values = np.moveaxis(np.tensordot(weights.astype(np.float32), values, (1, axis)), 0, axis)
    return np.asfortranarray(values)


# One lung

AERATED_HU = -400
"""Halfway between lung and soft tissue, so that the border between them stays in place at any resolution."""
RIM_MM = 3.2
"""Masks disagree about this outer layer, and the chest wall blurs into it."""
HILUM_MM = 40
"""Within this distance of the hilum, normal vessels and bronchi are as wide as lesions."""
ZONES = ("lower", "middle", "upper")


@dataclass(frozen=True, eq=False)
class Lung:
    """Arrays are indexed lateral, anterior, superior: the left lung is mirrored, so both are measured alike."""

    hu: Values
    inside: Region
    spacing_mm: Spacing
    voxel_ml: float

    def measure_ml(self, region: Region) -> float:
        return np.count_nonzero(region) * self.voxel_ml

    @cached_property
    def core(self) -> Region:
        """The lung without its rim, which is at least one voxel thick, unless it is all rim."""
        core = erode_by_radius(self.inside, RIM_MM, np.minimum(self.spacing_mm, RIM_MM))
        return core if core.any() else self.inside

    @cached_property
    def smooth_hu(self) -> Values:
        return blur(self.hu, 1.0, self.spacing_mm)

    @cached_property
    def parenchyma_hu(self) -> Values:
        """The aerated lung's density in each coronal plane. It depends on the breath, and rises towards the back."""
        planes = np.flatnonzero(self.core.any(axis=(0, 2)))
        medians = [np.median(self.smooth_hu[:, y][self.core[:, y]]) for y in planes]
        profile = np.interp(np.arange(self.hu.shape[1]), planes, np.minimum(medians, -600)).astype(np.float32)
        return blur(profile, 6, self.spacing_mm[1:2])[:, None]

    @cached_property
    def slice_ml(self) -> NDArray[np.float64]:
        return self.inside.sum(axis=(0, 1)) * self.voxel_ml

    @cached_property
    def zones(self) -> NDArray[np.float64]:
        """(zone, slice): each slice's fraction in each of `ZONES`, which are thirds of the lung's height."""
        borders = np.array([-np.inf, *np.linspace(*compute_span(self.slice_ml), 4)[1:3], np.inf])
        return np.diff(np.clip(borders[:, None] - np.arange(len(self.slice_ml)), 0, 1), axis=0)

    @cached_property
    def offsets_mm(self) -> tuple[NDArray[np.float64], ...]:
        """Each voxel's position along the three axes, from the lung's center of mass. The arrays broadcast."""
        outline = self.inside.sum(axis=2)
        profiles = (outline.sum(axis=1), outline.sum(axis=0), self.slice_ml)
        positions_mm = (np.arange(size) * step for size, step in zip(self.hu.shape, self.spacing_mm, strict=True))
        return np.ix_(
            *(mm - np.average(mm, weights=profile) for mm, profile in zip(positions_mm, profiles, strict=True))
        )

    @cached_property
    def near_hilum(self) -> Region:
        """The hilum is taken to lie on the medial surface, level with the lung's center, and to be tall and deep."""
        x, y, z = self.offsets_mm
        across = y**2 + z**2
        rows = self.inside[:, across[0] <= 25**2]
        medial_mm = x.ravel()[rows.argmax(axis=0)[rows.any(axis=0)]]
        hilum_mm = np.median(medial_mm) if medial_mm.size else 0
        return np.asfortranarray((x - hilum_mm) ** 2 <= HILUM_MM**2 - across / 1.3**2)


def complete_mask(mask: Region, spacing_mm: Spacing) -> Region:
    """Add the vessels and lesions that a mask drawn by density leaves out."""
    rest, _ = label_components(np.pad(~close_by_radius(mask, 6.2, spacing_mm), 1, constant_values=True))
    return rest[1:-1, 1:-1, 1:-1] != rest[0, 0, 0]


def compute_span(profile: NDArray[np.number], tail: float = 0.005) -> tuple[float, float]:
    """Where a profile begins and ends, in voxels from the array's edge, but for a fraction `tail` at either end."""
    total = np.concatenate([[0], np.cumsum(profile)])
    low, high = np.interp(np.array([tail, 1 - tail]) * total[-1], total, np.arange(len(total)))
    return float(low), float(high)


# Opacities

VESSEL_RADIUS_MM = 4
HILAR_VESSEL_RADIUS_MM = 9
HAZE_HU = 250
"""Ground glass is at least this much denser than the aerated lung."""


def find_opacities(lung: Lung) -> tuple[Region, Region]:
    """The dense lesions and the ground glass."""
    tissue = lung.hu > AERATED_HU
    tree = _find_hilar_tree(lung, tissue)
    # A lesion that has grown together with the hilum is told from it by its thickness alone.
    dense = _select_thick_regions(lung, tissue & ~tree, VESSEL_RADIUS_MM) | _select_thick_regions(
        lung, tissue, HILAR_VESSEL_RADIUS_MM
    )
    hazy = (lung.smooth_hu > lung.parenchyma_hu + HAZE_HU) & ~dilate_by_radius(tree | dense, RIM_MM, lung.spacing_mm)
    return dense, _select_thick_regions(lung, hazy, VESSEL_RADIUS_MM + 1)


def _find_hilar_tree(lung: Lung, tissue: Region) -> Region:
    """The large vessels and bronchial walls, followed from the mediastinum for as long as they are 4 to 5 mm wide."""
    trunks = erode_by_radius(tissue & (lung.core | lung.near_hilum), 2.2, lung.spacing_mm)
    components, count = ndimage.label(trunks.T, np.ones((3, 3, 3)))
    rooted = np.bincount(components[(trunks & ~lung.inside).T], minlength=count + 1) > 0
    return dilate_by_radius(rooted[components].T, 4, lung.spacing_mm) & tissue


def _select_thick_regions(lung: Lung, region: Region, radius_mm: float) -> Region:
    seeds = erode_by_radius(region & lung.core, radius_mm, lung.spacing_mm)
    # Growing back by more than was eroded restores the corners, and the part of a lesion that lies in the rim.
    return dilate_by_radius(seeds, radius_mm + RIM_MM, lung.spacing_mm) & region & lung.inside


# Nodules

NODULE_RADII_MM = (3, 6, 12)
MIN_CONTRAST_HU = 250
"""A quarter of the way from air to tissue. Forks and bends of vessels seldom stand out by more."""


@dataclass(frozen=True, eq=False)
class Spots:
    """The local maxima of density at one size, the most distinct first."""

    radius_mm: float
    centers: NDArray[np.intp]
    """(spot, axis), in voxels."""
    contrast_hu: Values
    """How much denser the center is than the densest point of a shell around it."""

    def top_contrast_hu(self, count: int) -> float:
        """The mean of the highest few, which still ranks lungs in which no spot passes for a nodule."""
        return float(np.maximum(self.contrast_hu[:count], 0).sum()) / count


def find_spots(lung: Lung) -> list[Spots]:
    """One entry for each of `NODULE_RADII_MM`."""
    # The chest wall is blanked out, so that a nodule on the pleura stands out too. The hilum is not, because vessels
    # would seem to end there. Calcium and contrast count as soft tissue.
    excess = np.where(lung.core | lung.near_hilum, np.minimum(lung.hu, 100) - lung.parenchyma_hu, 0)
    spots = []
    # Below the slice thickness, a nodule looks the same as a vessel that crosses the slice.
    for radius_mm in np.maximum(NODULE_RADII_MM, lung.spacing_mm.max()):
        smooth = blur(excess, 0.4 * radius_mm, lung.spacing_mm)
        centers = _find_local_maxima(smooth, lung.core & (smooth > MIN_CONTRAST_HU / 2))
        # Thick slices draw a nodule out, so the shell is wider by part of a voxel.
        shell = centers[:, None] + DIRECTIONS * np.hypot(1.7 * radius_mm / lung.spacing_mm, 0.7)
        contrast = smooth[tuple(centers.T)] - interpolate_points(smooth, shell).max(axis=1)
        order = np.argsort(-contrast, kind="stable")
        spots.append(Spots(radius_mm, centers[order], contrast[order]))
    return spots


def find_nodules(lung: Lung, spots: list[Spots]) -> tuple[Region, int]:
    """The spots that stand out by `MIN_CONTRAST_HU`: their voxels, and their number, with those that touch as one."""
    near = np.zeros_like(lung.inside)
    for size in spots:
        centers = np.zeros_like(near)
        centers[tuple(size.centers[size.contrast_hu >= MIN_CONTRAST_HU].T)] = True
        near |= dilate_by_radius(centers, 1.7 * size.radius_mm, lung.spacing_mm)
    _, sizes = label_components(near)
    return near & lung.core & (lung.hu > lung.parenchyma_hu + 1.5 * MIN_CONTRAST_HU), len(sizes) - 1


def _find_local_maxima(values: Values, allowed: Region) -> NDArray[np.intp]:
    """The allowed voxels that are no lower than their 26 neighbours."""
    padded = np.pad(values, 1, mode="edge")
    rows = np.maximum(np.maximum(padded[:-2], padded[1:-1]), padded[2:])
    planes = np.maximum(np.maximum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
    return np.argwhere(
        allowed & (values >= np.maximum(np.maximum(planes[..., :-2], planes[..., 1:-1]), planes[..., 2:]))
    )


# Cavities

GAS_HU = -850
LUMEN_HU = -475
"""Halfway between gas and tissue."""
LEVELS_HU = (-250, LUMEN_HU, -650, GAS_HU)
"""Pockets are sought below each. A wall that is thin, or thinner than the slices, blurs to far less than tissue."""
BRONCHUS_RADIUS_MM = 2
"""A cavity may drain through a bronchus of this size and still count as shut."""
WALL_MM = 9
"""How far from the gas the wall is looked for."""


class _CavityCriteria(NamedTuple):
    """What a pocket of gas needs to pass for a cavity."""

    width_mm: float
    """A narrower one may be a bronchus whose ends are lost to partial volume."""
    own_wall: float
    """The fraction of the wall that is clear of the lung's rim. A recess or a main bronchus is walled from outside."""
    wall_contrast_hu: float


_PERIPHERAL, _HILAR = _CavityCriteria(6.5, 0.6, 400), _CavityCriteria(10, 0.9, 600)


@dataclass(frozen=True, eq=False)
class Cavities:
    lumens: Region
    walls: Region
    wall_contrast_hu: float
    """For the best-walled pocket: by how much three quarters of the wall are denser than the gas. 0 without any."""


def find_cavities(lung: Lung) -> Cavities:
    seeds, best_hu = np.zeros_like(lung.inside), 0.0
    for level_hu in LEVELS_HU:
        for voxels in _find_pockets(lung, level_hu):
            criteria = _HILAR if lung.near_hilum[tuple(voxels.mean(axis=0).astype(int))] else _PERIPHERAL
            contrast_hu = _measure_wall_contrast_hu(lung, voxels, level_hu, criteria)
            seeds[tuple(voxels.T)] |= contrast_hu >= criteria.wall_contrast_hu
            best_hu = max(best_hu, contrast_hu)
    # The lumen takes back what was eroded to shut the bronchi.
    lumens = dilate_by_radius(seeds, BRONCHUS_RADIUS_MM + 1.2, lung.spacing_mm) & (lung.hu < LUMEN_HU)
    walls = dilate_by_radius(lumens, WALL_MM, lung.spacing_mm) & (lung.hu >= LUMEN_HU) & lung.inside
    return Cavities(lumens, walls, best_hu)


def _find_pockets(lung: Lung, level_hu: float) -> Iterator[NDArray[np.intp]]:
    """Yield, as (voxel, axis), each component of gas that is neither aerated lung nor joined to the trachea."""
    components, sizes = label_components(erode_by_radius(lung.hu < level_hu, BRONCHUS_RADIUS_MM, lung.spacing_mm))
    within, gaseous = (compute_component_means(region, components, sizes) for region in (lung.inside, lung.hu < GAS_HU))
    sized = (sizes > 3) & (sizes < 0.5 * np.count_nonzero(lung.inside))
    boxes = ndimage.find_objects(components.T)
    for number in np.flatnonzero(sized & (within > 0.8) & (gaseous > 0.5)):
        box = boxes[number - 1][::-1]
        yield np.argwhere(components[box] == number) + np.array([edge.start for edge in box])


def _measure_wall_contrast_hu(
    lung: Lung, voxels: NDArray[np.intp], level_hu: float, criteria: _CavityCriteria
) -> float:
    """Follow rays outwards from a pocket. 0 for one that is too narrow or has no wall of its own."""
    center = voxels.mean(axis=0)
    offsets_mm = (voxels[:: len(voxels) // 5000 + 1] - center) * lung.spacing_mm
    # Slices may be thicker than the pocket is wide, so its width is taken in the axial plane.
    level = DIRECTIONS[:, :2] / np.linalg.norm(DIRECTIONS[:, :2], axis=1, keepdims=True)
    width_mm = np.ptp(offsets_mm[:, :2] @ level.T, axis=0).min() + 2 * BRONCHUS_RADIUS_MM
    if width_mm < criteria.width_mm:
        return 0

    reach_mm = (offsets_mm @ DIRECTIONS.T).max(axis=0)
    rays = center + DIRECTIONS[:, None] * (reach_mm[:, None] + np.arange(WALL_MM + 1))[..., None] / lung.spacing_mm
    hu = interpolate_points(lung.hu, rays)
    in_wall = np.minimum((hu > max(level_hu, -650)).argmax(axis=1) + 2, WALL_MM)
    own_wall = interpolate_points(lung.core.view(np.uint8), rays[np.arange(len(rays)), in_wall]).mean()
    if own_wall < criteria.own_wall:
        return 0
    return float(np.percentile(hu.max(axis=1), 25) - np.median(lung.hu[tuple(voxels.T)]))


# Calcification

CALCIUM_HU = 200
"""The usual threshold for calcium in a nodule."""
PLAIN_BLOOD_HU = 50


@dataclass(frozen=True, eq=False)
class Calcium:
    region: Region
    peak_hu: float
    """The densest voxel of the lung that belongs to nothing outside it."""


def measure_blood_hu(grid: Grid) -> float:
    """The density of the brightest large pool of blood in the mediastinum. It tells how much contrast there is."""
    if not grid.mask.any():
        return np.nan
    lungs = require_bounding_box(grid.mask)
    # The middle of the chest: in front of the spine, behind the sternum and above the stomach. Beside a single lung,
    # the mediastinum may lie anywhere.
    across = (0.3, 0.7) if (grid.mask == RIGHT).any() and (grid.mask == LEFT).any() else (-1, 2)
    middle = tuple(
        slice(max(int(low), 0), int(high) + 1)
        for edge, fractions in zip(lungs, (across, (0.5, 0.85), (0.35, 0.85)), strict=True)
        for low, high in [edge.start + np.array(fractions) * (edge.stop - edge.start)]
    )
    # The minimum over a centimetre leaves out wires, catheters and calcified nodes.
    smooth = blur(np.where(grid.mask[middle], 0, grid.hu[middle]), 2, grid.spacing_mm)
    pools = ndimage.minimum_filter(smooth, np.ceil(10 / grid.spacing_mm).astype(int))
    return max(float(np.percentile(pools, 99)), 0.0)


def find_calcium(lung: Lung, blood_hu: float) -> Calcium:
    threshold_hu = CALCIUM_HU + max(blood_hu - PLAIN_BLOOD_HU, 0)
    # Bones and enhanced vessels are followed into the lung from outside, at a lower threshold to include their edges.
    components, sizes = label_components(lung.hu > threshold_hu - 50)
    within, central = (compute_component_means(region, components, sizes) for region in (lung.inside, lung.core))
    # A generous mask holds, in its rim, bits of cortex that have lost touch with their rib.
    foreign = select_components(components, (within < 0.7) | (central < 0.2))
    own = lung.inside & ~dilate_by_radius(foreign, 2, lung.spacing_mm)
    # Noise lifts single voxels of soft tissue over the threshold, so a spot must pass it when slightly smoothed.
    steady_hu = np.where(own, (lung.hu + lung.smooth_hu) / 2, AIR_HU)
    spots = select_components(components, compute_component_means(steady_hu > threshold_hu, components, sizes) > 0)
    return Calcium(spots & own & (lung.hu > threshold_hu), float(steady_hu.max()))


# Pleural fluid

ANGLES = np.radians(np.arange(-21, 76, 3))
"""From straight back towards the side: where fluid collects in a supine patient."""
RAY_RADII_MM = np.arange(170, dtype=np.float32)
FAT_HU, RIB_HU = -50, 150
FLUID_HU = 30
"""Consolidated lung, thickened pleura and muscle are denser."""
RIB_PITCH_MM = 36
"""Any stretch of the chest wall this high holds a rib."""
NORMAL_GAP_MM = 7
"""Pleura, fat and the innermost muscle, as blurred by the scanner."""


@dataclass(frozen=True, eq=False)
class Pleura:
    fluid: Region
    gap_mm: float
    """From the aerated lung to the ribs: the 95th percentile over the rays."""
    mean_gap_mm: float


def find_pleura(hu: Values, mask: Region, spacing_mm: Spacing) -> Pleura:
    """For one lung, with arrays indexed lateral, anterior, superior."""
    origin = np.array(ndimage.center_of_mass(mask.sum(axis=2)))
    directions = np.array([np.sin(ANGLES), -np.cos(ANGLES)]) / spacing_mm[:2, None]
    points = origin[:, None, None] + directions[..., None] * RAY_RADII_MM
    rays = _sample_slices(hu, points)
    aerated = (rays < AERATED_HU) & (_sample_slices(dilate_by_radius(mask, 4, spacing_mm), points) > 0.5)
    # Towards the apex the wall is so oblique that a level ray runs along it.
    base, apex = compute_span(mask.sum(axis=(0, 1)))
    aerated[..., int(np.ceil(base + 0.8 * (apex - base))) :] = False
    has_lung = np.asarray(aerated.any(axis=1))
    if not has_lung.any():
        return Pleura(np.zeros_like(mask), np.nan, np.nan)

    lung_mm = (aerated * (RAY_RADII_MM[:, None] + 0.5)).max(axis=1)
    beyond_mm = np.where(has_lung[:, None], RAY_RADII_MM[:, None] - lung_mm[:, None], -1)
    gap_mm, fluid_mm = _measure_layers(
        ndimage.gaussian_filter(rays, (0.6, 1, 0), mode="nearest"), beyond_mm, spacing_mm[2]
    )

    x, y = np.ix_(*((np.arange(hu.shape[axis]) - origin[axis]) * spacing_mm[axis] for axis in (0, 1)))
    ray = np.rint((np.arctan2(x, -y) - ANGLES[0]) / (ANGLES[1] - ANGLES[0])).astype(int)
    fan = (ray >= 0) & (ray < len(ANGLES))
    depth_mm = np.hypot(x, y)[fan][:, None] - lung_mm[ray[fan]]
    fluid = np.zeros_like(mask)
    fluid[fan] = (depth_mm > 0) & (depth_mm < fluid_mm[ray[fan]]) & has_lung[ray[fan]]
    return Pleura(fluid, float(np.percentile(gap_mm[has_lung], 95)), float(gap_mm[has_lung].mean()))


def _measure_layers(rays: Values, beyond_mm: Values, slice_mm: float) -> tuple[Values, Values]:
    """The thickness of the gap behind the lung, and of the fluid in it, as (angle, slice).

    The arguments are (angle, radius, slice): the density, and the distance beyond the lung's surface.
    """

    def find_first_mm(matches: Region) -> Values:
        return np.where(matches, beyond_mm, np.inf).min(axis=1)

    def count_slices(height_mm: float) -> int:
        return 2 * round(height_mm / 2 / slice_mm) + 1

    # A ray that passes between two ribs takes the distance of the nearest one above or below.
    rib_mm = ndimage.minimum_filter1d(
        find_first_mm((rays > RIB_HU) & (beyond_mm > 0)), count_slices(RIB_PITCH_MM), axis=1
    )
    # Fat ends the gap: the diaphragm and the chest wall have it, and fluid has none.
    gap_mm = np.minimum(rib_mm, find_first_mm((rays < FAT_HU) & (beyond_mm > 5)))
    gap_mm[np.isinf(rib_mm) | (beyond_mm < 0).all(axis=1)] = 0
    # Fluid spreads along the wall, and a small lesion on the pleura does not.
    patch = (7, count_slices(20))
    gap_mm = ndimage.median_filter(gap_mm, patch, mode="nearest")
    unblurred = (beyond_mm > 3) & (beyond_mm < gap_mm[:, None] - 2)
    excess_hu = ndimage.uniform_filter((unblurred * np.clip(rays - FLUID_HU, -50, 50)).sum(axis=1), patch)
    return gap_mm, np.where((gap_mm > NORMAL_GAP_MM) & (excess_hu < 0), gap_mm, 0)


def _sample_slices(values: NDArray, points: NDArray[np.float64]) -> Values:
    """Interpolate every axial slice at the same points (x or y, angle, radius). Beyond the edge, the edge repeats."""
    last = np.reshape(values.shape[:2], (2, 1, 1)) - 1
    points = np.clip(points, 0, last)
    low = points.astype(int)
    (x0, y0), (x1, y1), (dx, dy) = low, np.minimum(low + 1, last), (points - low).astype(np.float32)[..., None]
    back, front = (values[x0, y] * (1 - dx) + values[x1, y] * dx for y in (y0, y1))
    return back * (1 - dy) + front * dy


# Volume loss


def find_dome_slice(lung: Lung) -> float:
    """The level of the diaphragm under the middle of the lung, a little to the side and the back to miss the heart."""
    x, y, _ = lung.offsets_mm
    columns = lung.inside[np.hypot(x - 10, y + 10)[..., 0] < 18]
    floors = columns.argmax(axis=1)[columns.any(axis=1)]
    return float(np.percentile(floors, (25, 50, 75)).mean()) if floors.size else np.nan


def measure_mediastinal_shift_mm(grid: Grid) -> float:
    """How far the middle of the mediastinum lies to the right of the middle of the chest, on average."""
    right, left = grid.mask == RIGHT, grid.mask == LEFT
    rows = right.any(axis=0) & left.any(axis=0)
    if not rows.any():
        return np.nan
    right, left = right[:, rows], left[:, rows]
    mediastinum = (right.argmax(axis=0) - left[::-1].argmax(axis=0)) / 2
    chest = (left.argmax(axis=0) - right[::-1].argmax(axis=0)) / 2
    return float(np.mean(mediastinum - chest) * grid.spacing_mm[0])


# One side

FINDINGS = ("ground_glass", "dense", "nodular", "cavity", "calcified", "fluid")
"""Each has a volume. They may overlap: a large nodule is also dense."""
MEASUREMENTS = (
    *("volume_ml", "height_mm", "mean_hu", "p15_hu", "median_hu", "p95_hu"),
    *(f"{finding}_ml" for finding in (*FINDINGS, "lesion")),
    *(f"{zone}_{name}" for zone in ZONES for name in ("volume_ml", "mean_hu", "dense_ml", "lesion_ml")),
    *("nodule_count", "nodule_contrast_hu", "small_nodules_contrast_hu"),
    *("cavity_wall_contrast_hu", "peak_hu", "pleural_gap_mm", "mean_pleural_gap_mm"),
)


@dataclass(frozen=True, eq=False)
class Side:
    values: dict[str, float]
    """For each of `MEASUREMENTS`."""
    dome_mm: float = np.nan
    """The level of the diaphragm's dome above the grid's floor."""
    recess_mm: float = np.nan
    """Likewise, the lung's lowest part."""


def examine_side(grid: Grid, label: int, blood_hu: float) -> Side:
    lateral = np.s_[:: 1 if label == RIGHT else -1]
    hu, mask = grid.hu[lateral], grid.mask[lateral] == label
    if not mask.any():
        return Side({name: 0 if name.endswith(("_ml", "_count")) else np.nan for name in MEASUREMENTS})

    pleura = find_pleura(hu, mask, grid.spacing_mm)
    # The margin shows where a bone or a vessel in the mask comes from.
    box = require_bounding_box(mask, np.ceil(8 / grid.spacing_mm).astype(int).tolist())
    # Some masks take in an effusion. It is no lesion of the lung, nor are its thin edges, which the rays miss.
    effusion = dilate_by_radius(pleura.fluid[box], 15, grid.spacing_mm) & (hu[box] > AERATED_HU)
    inside = complete_mask(mask[box], grid.spacing_mm) & ~effusion
    lung = Lung(np.asfortranarray(hu[box]), inside, grid.spacing_mm, grid.voxel_ml)

    dense, ground_glass = find_opacities(lung)
    spots, cavities, calcium = find_spots(lung), find_cavities(lung), find_calcium(lung, blood_hu)
    nodular, nodule_count = find_nodules(lung, spots)
    regions = {
        "ground_glass": ground_glass,
        "dense": dense,
        "nodular": nodular,
        "cavity": cavities.lumens,
        "calcified": calcium.region,
        "fluid": pleura.fluid,
    }
    lesions = ground_glass | dense | nodular | cavities.lumens | cavities.walls | calcium.region

    base, apex = compute_span(lung.slice_ml)
    values = {
        "volume_ml": lung.measure_ml(inside),
        "height_mm": (apex - base) * grid.spacing_mm[2],
        **_measure_density(lung),
        **{f"{finding}_ml": lung.measure_ml(region) for finding, region in regions.items()},
        "lesion_ml": lung.measure_ml(lesions),
        **_measure_zones(lung, dense, lesions),
        "nodule_count": nodule_count,
        "nodule_contrast_hu": max(size.top_contrast_hu(1) for size in spots),
        "small_nodules_contrast_hu": spots[0].top_contrast_hu(3),
        "cavity_wall_contrast_hu": cavities.wall_contrast_hu,
        "peak_hu": calcium.peak_hu,
        "pleural_gap_mm": pleura.gap_mm,
        "mean_pleural_gap_mm": pleura.mean_gap_mm,
    }
    dome_mm, recess_mm = (box[2].start + np.array([find_dome_slice(lung), base])) * grid.spacing_mm[2]
    return Side(values, dome_mm, recess_mm)


def _measure_density(lung: Lung) -> dict[str, float]:
    hu = lung.smooth_hu[lung.core]
    p15, median, p95 = np.percentile(hu, (15, 50, 95))
    return {"mean_hu": hu.mean(dtype=float), "p15_hu": p15, "median_hu": median, "p95_hu": p95}


def _measure_zones(lung: Lung, dense: Region, lesions: Region) -> dict[str, float]:
    def sum_by_zone(values: NDArray) -> NDArray[np.float64]:
        return lung.zones @ values.sum(axis=(0, 1), dtype=float)

    core = sum_by_zone(lung.core)
    columns = {
        "volume_ml": sum_by_zone(lung.inside) * lung.voxel_ml,
        "mean_hu": sum_by_zone(lung.smooth_hu * lung.core) / np.where(core > 0, core, np.nan),
        "dense_ml": sum_by_zone(dense) * lung.voxel_ml,
        "lesion_ml": sum_by_zone(lesions) * lung.voxel_ml,
    }
    return {f"{zone}_{name}": column[index] for name, column in columns.items() for index, zone in enumerate(ZONES)}


# Both sides

SUMMED = ("volume_ml", *(f"{finding}_ml" for finding in FINDINGS), "lesion_ml", "nodule_count")
WORSE_SIDE = ("cavity_wall_contrast_hu", "peak_hu", "pleural_gap_mm", "mean_pleural_gap_mm")
NORMAL_RIGHT_VOLUME_PCT = 55
NORMAL_DOME_DIFFERENCE_MM = 10
"""The liver holds the right dome higher than the left."""


def compute_features(scan: Scan, mask: Mask) -> dict[str, float]:
    """Compute the 88 measurement columns as format 1 defines them. Undefined values are NaN."""
    grid = Grid.crop_to_lungs(scan, mask)
    blood_hu = measure_blood_hu(grid)
    right, left = (examine_side(grid, label, blood_hu) for label in (RIGHT, LEFT))
    values = {
        f"{side_name}_{name}": side.values[name]
        for side_name, side in zip(SIDES, (right, left), strict=True)
        for name in MEASUREMENTS
    }
    values |= {f"total_{name}": right.values[name] + left.values[name] for name in SUMMED}
    values |= {f"max_{name}": np.fmax(right.values[name], left.values[name]) for name in WORSE_SIDE}
    values |= _compare_sides(right, left)
    values |= {
        "mediastinal_shift_mm": measure_mediastinal_shift_mm(grid),
        "involved_pct": _compute_percentage(values["total_lesion_ml"], values["total_volume_ml"]),
        "burden_points": _compute_burden_points(values),
        "blood_hu": blood_hu,
        "peak_over_blood_hu": values["max_peak_hu"] - blood_hu,
    }
    return {name: float(value) for name, value in values.items()}


def _compare_sides(right: Side, left: Side) -> dict[str, float]:
    """Differences are right minus left. Asymmetries are distances from what is normal, for targets without a side."""
    balance_pct = _compute_percentage(right.values["volume_ml"], right.values["volume_ml"] + left.values["volume_ml"])
    return {
        "balance_pct": balance_pct,
        "volume_asymmetry_pct": abs(balance_pct - NORMAL_RIGHT_VOLUME_PCT),
        "dome_difference_mm": right.dome_mm - left.dome_mm,
        "dome_asymmetry_mm": abs(right.dome_mm - left.dome_mm - NORMAL_DOME_DIFFERENCE_MM),
        "recess_difference_mm": right.recess_mm - left.recess_mm,
        "density_difference_hu": right.values["median_hu"] - left.values["median_hu"],
    }


def _compute_burden_points(values: dict[str, float]) -> float:
    """Up to a point each for lesions on the right, lesions on the left, cavities, fluid and a raised diaphragm."""
    half_point_ml = {"right_lesion_ml": 10, "left_lesion_ml": 10, "total_cavity_ml": 2, "total_fluid_ml": 50}
    raised = np.interp(np.nan_to_num(values["dome_asymmetry_mm"]), (10, 30), (0, 1))
    return raised + sum(values[name] / (values[name] + half) for name, half in half_point_ml.items())


def _compute_percentage(part: float, whole: float) -> float:
    return 100 * part / whole if whole else np.nan
