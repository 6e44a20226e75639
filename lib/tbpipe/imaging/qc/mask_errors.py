"""Flags for a mask that disagrees with the anatomy: it includes chest wall, or leaves out aerated lung."""

import numpy as np

from tbpipe.imaging.body import find_midline
from tbpipe.imaging.qc.flags import QcFlag, create_side_flag
from tbpipe.imaging.qc.regions import (
    Region,
    compute_bounds,
    compute_centroid,
    dilate_region,
    erode_region,
    extend_region,
    fill_from_seeds,
)
from tbpipe.imaging.qc.sample import AERATED_HU, QcSample

_IN_PLANE = (0, 1)
_AIRLESS_HU = -200
_FAT_HU = -60
_BONE_HU = 200
_RIB_HU = 150
_RIB_TO_NOISE = 3
_INTERCOSTAL_MM = 20
_MAX_FAT_AND_BONE_ML = 15
"""Consolidated lung is as dense as muscle, so only the chest wall's other two tissues count."""
_MAX_EXTERNAL_AIR_ML = 50
_GAS_HU = (-985, -950)
"""The range of the threshold for free gas."""
_DIAPHRAGM_HU = -880
"""A voxel that the diaphragm crosses is denser, even in a thick slice."""
_MIN_CONTINUOUS_FRACTION = 0.7
"""A thin diaphragm falls between two samples in fewer columns than this."""
_MAX_OMITTED_ML = 80
"""The trachea and the main bronchi together hold about half of it."""
_MAX_OMITTED_FRACTION = 0.015
"""Of both lungs. It sets the limit in very large lungs, whose airways are large too."""
_REMEDY = "View the mask on the scan, and supply a corrected one."


def find_outside_chest_flag(sample: QcSample, side: str) -> QcFlag | None:
    """Flag a mask that includes fat and bone beyond the ribs, or air outside the body."""
    lung = sample.get_lung(side)
    air = lung & (sample.hu < AERATED_HU)
    aerated = erode_region(air & sample.body, _IN_PLANE)
    # The erosion drops voxels on the pleura, where lung and muscle average to the density of fat.
    wall = lung & erode_region(sample.hu > _AIRLESS_HU) & ((sample.hu < _FAT_HU) | (sample.hu > _BONE_HU))
    # Dense consolidation can resemble fat, so only voxels beyond the ribs count. Most scans skip the rib search.
    if sample.compute_volume_ml(wall) > _MAX_FAT_AND_BONE_ML:
        wall &= _find_beyond_ribs(sample, side, aerated)
    wall_ml = sample.compute_volume_ml(wall)
    if wall_ml > _MAX_FAT_AND_BONE_ML:
        message = f"The {side} mask includes {wall_ml:.0f} mL of fat and bone of the chest wall."
        return create_side_flag(side, "mask_outside_chest", message, _REMEDY)

    external = air & ~sample.body
    if sample.compute_volume_ml(external) > _MAX_EXTERNAL_AIR_ML:
        # A lung that the field of view cuts open is outside the body's outline too, but joins the rest of the lung.
        external_ml = sample.compute_volume_ml(external & ~fill_from_seeds(air, aerated))
        if external_ml > _MAX_EXTERNAL_AIR_ML:
            message = f"The {side} mask includes {external_ml:.0f} mL of air outside the body."
            return create_side_flag(side, "mask_outside_chest", message, _REMEDY)
    return None


def find_omitted_lung(sample: QcSample) -> Region:
    """Return the aerated lung that lies more than one sample step outside the mask, which must not be empty."""
    air = sample.body & (sample.hu < AERATED_HU)
    is_upper = np.arange(air.shape[2]) >= compute_centroid(sample.lungs, axis=2)
    in_upper_chest = np.zeros_like(air)
    box = tuple(slice(first, last + 1) for first, last in (compute_bounds(sample.lungs, axis) for axis in _IN_PLANE))
    in_upper_chest[box] = is_upper

    # Free gas is bowel, or room air between an arm and the trunk. In the upper chest it is a cavity or a bulla.
    # Emphysema is nearly as dark, so the threshold follows the darkest part of the masked lung.
    gas_hu = np.clip(np.percentile(sample.hu[sample.lungs], 5), *_GAS_HU)
    gas = dilate_region(erode_region(air & (sample.hu <= gas_hu) & ~sample.lungs, _IN_PLANE), _IN_PLANE)
    gas &= ~in_upper_chest
    air &= ~dilate_region(gas & ~_find_continuation(sample, gas)) | in_upper_chest

    # The erosion removes bronchi, the oesophagus and partial volume across the diaphragm.
    cores = erode_region(air, _IN_PLANE)
    unmasked = ~dilate_region(sample.lungs)
    cores = fill_from_seeds(cores & unmasked, dilate_region(cores & ~unmasked) | is_upper)
    return dilate_region(cores, _IN_PLANE) & unmasked


def find_incomplete_flag(sample: QcSample, side: str, omitted: Region) -> QcFlag | None:
    """Flag a side on which much of `omitted`, the result of `find_omitted_lung`, lies."""
    offsets = np.arange(len(omitted)) - find_midline(sample.hu, sample.lungs)
    omitted_ml = sample.compute_volume_ml(omitted[offsets > 0 if side == "right" else offsets < 0])
    if omitted_ml <= max(_MAX_OMITTED_ML, _MAX_OMITTED_FRACTION * sample.compute_volume_ml(sample.lungs)):
        return None
    message = f"The mask leaves out about {omitted_ml:.0f} mL of aerated lung or gas in the {side} chest."
    return create_side_flag(side, "mask_incomplete", message, _REMEDY)


def _find_continuation(sample: QcSample, gas: Region) -> Region:
    """Return the `gas` that continues the mask downwards with no diaphragm in between, if most of it does."""
    below_mask = gas & extend_region(sample.lungs, axis=2, direction=-1)
    continuous = sample.lungs.copy(order="K")
    for slice_index in range(continuous.shape[2] - 2, -1, -1):
        continuous[:, :, slice_index] |= continuous[:, :, slice_index + 1] & (
            sample.hu[:, :, slice_index] < _DIAPHRAGM_HU
        )
    continuous &= gas
    return continuous & (np.count_nonzero(continuous) > _MIN_CONTINUOUS_FRACTION * np.count_nonzero(below_mask))


def _find_beyond_ribs(sample: QcSample, side: str, aerated: Region) -> Region:
    """Return the ribs beside, behind and in front of one lung's `aerated` part, and all that lies beyond them."""
    bone = sample.hu > max(_RIB_HU, _RIB_TO_NOISE * _estimate_noise_hu(sample))
    beyond_ribs = np.zeros_like(bone)
    for axis, direction in ((0, 1 if side == "right" else -1), (1, -1), (1, 1)):
        # It extends upwards too, since the ribs around a solid apex have no aerated lung in their slice.
        periphery = extend_region(extend_region(aerated, axis, direction), axis=2, direction=1)
        periphery &= ~extend_region(aerated, axis, -direction)
        ribs = bone & periphery
        # The rib cage narrows upwards, so a rib also bounds the intercostal space above it.
        for _ in range(round(_INTERCOSTAL_MM / sample.spacing_mm[2])):
            ribs[:, :, 1:] |= ribs[:, :, :-1]
        beyond_ribs |= extend_region(ribs, axis, direction) & periphery
    return beyond_ribs


def _estimate_noise_hu(sample: QcSample) -> float:
    """Return the median difference between adjacent voxels of tissue, which is about their standard deviation."""
    tissue = sample.hu > _AIRLESS_HU
    differences = np.abs(np.diff(sample.hu, axis=1))[tissue[:, 1:] & tissue[:, :-1]]
    return float(np.median(differences)) if differences.size else 0
