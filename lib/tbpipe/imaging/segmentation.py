"""Lung masks for scans that have none: the network's lung probability, cleaned up and split into sides."""

from functools import reduce

import numpy as np

from tbpipe.imaging.body import TISSUE_HU, find_midline
from tbpipe.imaging.chest_network import TissueMap, classify_tissues
from tbpipe.imaging.morphology import (
    FloatArray,
    Region,
    compute_component_means,
    dilate_by_radius,
    erode_by_radius,
    extend_along_axis,
    get_in_plane_spacing,
    label_components,
    open_by_radius,
    require_bounding_box,
    select_components,
)
from tbpipe.imaging.scan import AERATED_HU, LEFT, RIGHT, Mask, Scan
from tbpipe.imaging.sides import split_along_seam

MIN_AERATED_ML = 30
"""A side with less air is left empty: a solid lung cannot be told from a resected one or from a massive effusion."""
GAS_HU = -960
MAX_BOWEL_GAS_ML = 600
"""Even an emphysematous lung has vessels above `GAS_HU`, or else a larger volume."""
MIN_COMPONENT_FRACTION = 0.1
"""Of the largest component's air. A smaller one is lung only if it is confident and close to a large one."""
MAX_GAP_MM = 12
MIN_CONFIDENCE = 0.82
"""The minimum mean lung probability of an ambiguous component. Stomach, spleen and liver seldom reach it."""
MIN_ORGAN_RADIUS_MM = 5
MIN_CAVITY_PROBABILITY = 0.08
"""Gas in a solid apex resembles the trachea, which scores far lower still."""
MAX_CAVITY_HU = -850
"""For the mean density of an apical cavity's gas."""
CAVITY_WALL_MM = 7
MIN_SOLID_APEX_ML = 15
MIN_APEX_PROBABILITY = 0.04
MAX_APEX_FLUID_PROBABILITY = 0.3
AERATED_THRESHOLD = 0.2
"""The lung probability above which an aerated voxel of the scan is lung."""
SOLID_THRESHOLD = 0.5
"""The same for a voxel that is not aerated."""
MIN_INTERIOR_PROBABILITY = 0.55
"""The floor inside the coarse mask. It exceeds both thresholds, so that upsampling keeps added cavities and apices."""


def segment_lungs(scan: Scan) -> Mask:
    """Segment both lungs, with their vessels, consolidations and cavities.

    Parameters
    ----------
    scan : Scan
        A chest CT.

    Returns
    -------
    ndarray of uint8, with the shape of ``scan.hu``
        1 in the patient's right lung and 2 in the left. The trachea, the hila and pleural fluid are 0.
    """
    tissues = classify_tissues(scan)
    mask = np.zeros(scan.hu.shape, np.uint8, order="F")
    lungs = _select_lung_components(tissues)
    lungs |= _find_apical_cavities(tissues, lungs) | _complete_solid_apices(tissues, lungs)
    if not lungs.any():
        return mask
    # Solid lung may merge with the mediastinum, and must not push the seam around the other lung.
    sides = split_along_seam(lungs, tissues.hu, find_midline(tissues.hu, lungs), tissues.spacing_mm[0], solid_cost=0.01)
    # The erosion drops the partial-volume rim, which a solid lung keeps.
    air = erode_by_radius(tissues.hu < AERATED_HU, 1, get_in_plane_spacing(np.ones(3)))
    for label in (RIGHT, LEFT):
        if _is_aerated_lung(tissues.hu[air & (sides == label)], tissues.spacing_mm.prod() / 1000):
            _upsample_side(tissues, sides, label, scan, mask)
    return mask


def _is_aerated_lung(air_hu: FloatArray, voxel_ml: float) -> bool:
    """Return whether `air_hu`, the air of one side, is enough for a lung and is not only bowel gas."""
    volume_ml = air_hu.size * voxel_ml
    return volume_ml >= MIN_AERATED_ML and (volume_ml > MAX_BOWEL_GAS_ML or bool(np.percentile(air_hu, 70) > GAS_HU))


def _complete_solid_apices(tissues: TissueMap, lungs: Region) -> Region:
    """Return the rest of each solid apex, of which the network is confident only next to the aerated lung."""
    aerated = tissues.hu < AERATED_HU
    spacing_mm = tissues.spacing_mm.clip(max=MIN_ORGAN_RADIUS_MM)
    solid = (
        ~aerated
        & extend_along_axis(lungs & aerated, 2, 1)
        & (tissues.probabilities["fluid"] < MAX_APEX_FLUID_PROBABILITY)
    )
    seeds = open_by_radius(solid & lungs & ~extend_along_axis(lungs & aerated, 2, -1), MIN_ORGAN_RADIUS_MM, spacing_mm)
    min_seed_size = MIN_SOLID_APEX_ML * 1000 / tissues.spacing_mm.prod()
    if np.count_nonzero(seeds) < min_seed_size:
        return seeds
    candidates = solid & (tissues.probabilities["lung"] > MIN_APEX_PROBABILITY)
    labels, sizes = label_components(open_by_radius(candidates, MIN_ORGAN_RADIUS_MM, spacing_mm))
    return select_components(labels, compute_component_means(seeds, labels, sizes) * sizes >= min_seed_size)


def _select_lung_components(tissues: TissueMap) -> Region:
    probability = tissues.probabilities["lung"]
    aerated = tissues.hu < AERATED_HU
    lungs = probability > 0.5
    labels, sizes = label_components(lungs & ~_find_abdominal_organs(tissues, lungs, aerated))
    is_internal = compute_component_means(_find_enclosed_voxels(tissues), labels, sizes) > 0.5
    air_sizes = sizes * compute_component_means(aerated, labels, sizes) * is_internal
    large = select_components(labels, air_sizes > MIN_COMPONENT_FRACTION * air_sizes.max())
    is_close = compute_component_means(dilate_by_radius(large, MAX_GAP_MM, tissues.spacing_mm), labels, sizes) > 0
    return large | select_components(
        labels, is_internal & is_close & (compute_component_means(probability, labels, sizes) > MIN_CONFIDENCE)
    )


def _find_abdominal_organs(tissues: TissueMap, lungs: Region, aerated: Region) -> Region:
    """Return the solid parts of `lungs` that lie under the aerated lung and fall short of `MIN_CONFIDENCE`."""
    solid = open_by_radius(lungs & ~aerated, MIN_ORGAN_RADIUS_MM, tissues.spacing_mm.clip(max=MIN_ORGAN_RADIUS_MM))
    labels, sizes = label_components(solid)
    is_under_lung = compute_component_means(extend_along_axis(lungs & aerated, 2, 1), labels, sizes) < 0.5
    is_ambiguous = compute_component_means(tissues.probabilities["lung"], labels, sizes) < MIN_CONFIDENCE
    organs = select_components(labels, is_under_lung & is_ambiguous)
    return organs | dilate_by_radius(organs, MAX_GAP_MM, tissues.spacing_mm) & ~aerated


def _find_apical_cavities(tissues: TissueMap, lungs: Region) -> Region:
    """Return the gas, with its wall, that lies outside `lungs`, close to them and directly above."""
    gas = (tissues.hu < AERATED_HU) & (tissues.probabilities["lung"] > MIN_CAVITY_PROBABILITY) & ~lungs
    gas = open_by_radius(gas & extend_along_axis(lungs, 2, 1), 4, get_in_plane_spacing(tissues.spacing_mm))
    if not gas.any():
        return gas
    labels, sizes = label_components(gas)
    is_close = compute_component_means(dilate_by_radius(lungs, MAX_GAP_MM, tissues.spacing_mm), labels, sizes) > 0
    is_internal = compute_component_means(_find_enclosed_voxels(tissues), labels, sizes) > 0.5
    cavities = select_components(
        labels, is_close & is_internal & (compute_component_means(tissues.hu, labels, sizes) < MAX_CAVITY_HU)
    )
    return dilate_by_radius(cavities, CAVITY_WALL_MM, tissues.spacing_mm)


def _find_enclosed_voxels(tissues: TissueMap) -> Region:
    """Return the voxels with body on three sides in their slice. A tight field of view cuts off the fourth."""
    # The opening removes the table's shell, blankets and tubes.
    body = open_by_radius(tissues.hu > TISSUE_HU, 4, get_in_plane_spacing(tissues.spacing_mm))
    side_count = reduce(
        np.add, (extend_along_axis(body, axis, sign).view(np.uint8) for axis in (0, 1) for sign in (1, -1))
    )
    return side_count >= 3


def _upsample_side(tissues: TissueMap, sides: Mask, label: int, scan: Scan, mask: Mask) -> None:
    """Write the side `label` into `mask`. Near the pleura, the threshold depends on the full-resolution density."""
    # The probabilities just outside the coarse mask locate the border within a coarse voxel.
    neighborhood = dilate_by_radius(sides == label, 1, np.ones(3)) & np.isin(sides, (0, label))
    probability = np.maximum(
        tissues.probabilities["lung"] * neighborhood, np.float32(MIN_INTERIOR_PROBABILITY) * (sides == label)
    )
    ratios = tissues.spacing_mm / scan.spacing_mm
    box = tuple(
        slice(outer.start + int(inner.start * ratio), min(outer.start + int(np.ceil(inner.stop * ratio)), outer.stop))
        for outer, inner, ratio in zip(tissues.box, require_bounding_box(neighborhood), ratios, strict=True)
    )
    planes = tissues.interpolate_slices(probability, box, mask[box].shape)
    for plane, hu, output in zip(planes, scan.hu[box].T, mask[box].T, strict=True):
        threshold = np.where(hu < AERATED_HU, np.float32(AERATED_THRESHOLD), np.float32(SOLID_THRESHOLD))
        output[threshold < plane.T] = label
