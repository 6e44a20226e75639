"""Flags for anatomy that contradicts the orientation in the scan's header."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tbpipe.imaging.body import TISSUE_HU, find_midline
from tbpipe.imaging.qc.flags import QcFlag
from tbpipe.imaging.qc.regions import (
    Region,
    compute_bounds,
    compute_centroid,
    compute_profile,
    dilate_region,
    erode_region,
    extend_region,
)
from tbpipe.imaging.qc.sample import QcSample

_BONE_HU = 130
_MUSCLE_HU = 70
_SLAB_COUNT = 4
"""The spine runs through every slab of the chest. The sternum, the scapulae and an enhanced heart do not."""
_MIN_BONE_RATIO = 1.5
"""How much more bone the front of a prone patient holds than the back, at least."""
_MIN_BONE_FRACTION = 0.01
_MIN_LATERAL_ASPECT = 0.95
"""Depth over width of the body. A chest on its side exceeds 1, unless the field of view crops it."""
_MIN_TAPER = 0.04
"""By how much the top of the lungs must be wider than the bottom, as a fraction of their width."""
_MIN_SIDE_FRACTION = 0.1
_REMEDY = (
    "View the scan, and state its true axes in `reading.orientation` or the sample sheet's `orientation` column. "
    "Its sides may be exchanged, so the columns of each side, fluid and burden_points are empty."
)


def find_rotation_flag(sample: QcSample) -> QcFlag | None:
    """Flag a spine that lies in front of the body's center or beside it. The mask must not be empty."""
    first, last = compute_bounds(sample.lungs, axis=2, trimmed_fraction=0.02)
    hu = sample.hu[:, :, first : last + 1]
    # The table may lie on any side here. Its shell does not survive the erosion.
    trunk = erode_region(hu > TISSUE_HU, axes=(0, 1)) | sample.lungs[:, :, first : last + 1]
    body = dilate_region(trunk, axes=(0, 1))
    if hu.shape[2] < _SLAB_COUNT or not body.any():
        return None
    width_mm, depth_mm = ((np.ptp(compute_bounds(body, axis, 0.02)) + 1) * sample.spacing_mm[axis] for axis in (0, 1))
    # Distances are relative to the body, so that they hold for a child and for a wrong voxel size.
    diameter_mm = (width_mm + depth_mm) / 2
    x, y = (
        (indices - compute_centroid(body, axis)) * sample.spacing_mm[axis] / diameter_mm
        for axis, indices in enumerate(np.indices(hu.shape[:2]))
    )
    bone_fraction = _compute_bone_fraction(hu, body, np.rint(0.1 * diameter_mm / sample.spacing_mm[:2]).astype(int))
    posterior = bone_fraction.max(initial=_MIN_BONE_FRACTION, where=(y < -0.08) & (np.abs(x) < 0.16))
    anterior = bone_fraction.max(initial=0, where=(y > 0.08) & (np.abs(x) < 0.16))
    lateral = bone_fraction.max(initial=0, where=(np.abs(x) > 0.08) & (np.abs(x) < 0.4) & (np.abs(y) < 0.12))

    if lateral > max(posterior, anterior) and depth_mm > _MIN_LATERAL_ASPECT * width_mm:
        message = (
            f"The spine lies at one side of the body, which is {width_mm:.0f} mm wide and {depth_mm:.0f} mm deep "
            "by the header: the patient lay on one side."
        )
        return QcFlag(name="lateral_decubitus", message=message, remedy=_REMEDY)
    if anterior > _MIN_BONE_RATIO * posterior:
        message = (
            f"The spine lies where the header says anterior, with {anterior / posterior:.1f} times the bone of the "
            "posterior side: the patient lay prone, or the axis is reversed."
        )
        return QcFlag(name="prone", message=message, remedy=_REMEDY)
    return None


def find_inversion_flag(sample: QcSample, lungs: Region) -> QcFlag | None:
    """Flag lungs that widen upwards and have the heart and the diaphragm in their upper part.

    `lungs` is the aerated lung, including any that the mask leaves out.
    """
    between_lungs = extend_region(lungs, axis=0, direction=1) & extend_region(lungs, axis=0, direction=-1) & ~lungs
    if not between_lungs.any() or compute_centroid(between_lungs, axis=2) <= compute_centroid(lungs, axis=2):
        return None
    # Per side, because the width of both lungs also decreases downwards when one base is solid.
    offsets_mm = (np.arange(len(lungs)) - find_midline(sample.hu, lungs)) * sample.spacing_mm[0]
    halves = [(lungs[is_side], np.abs(offsets_mm[is_side])) for is_side in (offsets_mm > 0, offsets_mm < 0)]
    extents_mm = [
        _compute_lateral_extent_mm(*half) for half in halves if half[0].sum() > _MIN_SIDE_FRACTION * lungs.sum()
    ]
    if not extents_mm:
        return None
    lower_mm, upper_mm = np.mean(extents_mm, axis=0)
    if upper_mm - lower_mm <= _MIN_TAPER * upper_mm:
        return None
    message = (
        f"The lungs reach {upper_mm:.0f} mm from the midline where the header says superior, and {lower_mm:.0f} mm "
        "at the other end: the slice order is reversed."
    )
    return QcFlag(name="upside_down", message=message, remedy=_REMEDY)


def _compute_lateral_extent_mm(lung: Region, distances_mm: NDArray[np.float64]) -> tuple[float, float]:
    """Return one lung's lateral extent from the midline in its lower and in its upper third, by volume."""
    slice_extents_mm = (lung.any(axis=1) * distances_mm[:, None]).max(axis=0)
    lower, _, upper = np.array_split(np.repeat(slice_extents_mm, 3 * compute_profile(lung, axis=2)), 3)
    return float(np.median(lower)), float(np.median(upper))


def _compute_bone_fraction(hu: NDArray[np.float32], body: Region, radii: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the fraction of bone surface around each axial position, as the minimum over the slabs."""
    # Only surfaces count, because the inside of an enhanced heart is as bright as a vertebra.
    surface = body & (hu > _BONE_HU) & dilate_region(hu < _MUSCLE_HU, axes=(0, 1))
    fractions = np.stack([slab.mean(axis=2) for slab in np.array_split(surface, _SLAB_COUNT, axis=2)], axis=2)
    fractions = np.pad(fractions, [(radii[0], radii[0]), (radii[1], radii[1]), (0, 0)])
    for axis in (0, 1):
        fractions = sliding_window_view(fractions, 2 * radii[axis] + 1, axis=axis).mean(axis=-1)
    return fractions.min(axis=2)
