"""Flags for a lung that is absent from the scan, wholly or in part."""

import numpy as np

from tbpipe.imaging.body import TISSUE_HU
from tbpipe.imaging.qc.flags import QcFlag, create_side_flag
from tbpipe.imaging.qc.regions import Region, compute_bounds, compute_profile, extend_region
from tbpipe.imaging.qc.sample import QcSample
from tbpipe.imaging.scan import SIDES

_MIN_LUNG_FRACTION = 0.05
"""Of both lungs' volume. Less is a stray component of the other lung or of the airways."""
_MAX_APEX_AREA = 0.4
"""The area of a lung's top slice over that of its largest. The lung reaches it about 3 cm below its apex."""
_MAX_BASE_AREA = 0.8
"""The same for the bottom slice. A scan that ends below the dome of the diaphragm loses only the recesses."""
_MAX_MEAN_BASE_AREA = 0.65
"""The mean of both lungs. Beside the heart, a cut left lung alone may stay below the limit above."""
_MAX_EXPOSED_FRACTION = 0.25
"""Of a lung's silhouette, the part without chest wall in front of it."""
_MAX_APEX_DIFFERENCE_MM = 30
_MAX_BASE_DIFFERENCE = 0.35
"""As a fraction of the other lung's height. A raised diaphragm or a moderate effusion stays below it."""


def find_missing_flag(sample: QcSample, side: str) -> QcFlag | None:
    """Flag a side that has no lung in the mask, or almost none."""
    volume_ml = sample.compute_volume_ml(sample.get_lung(side))
    total_ml = sample.compute_volume_ml(sample.lungs)
    if volume_ml > _MIN_LUNG_FRACTION * total_ml:
        return None
    return create_side_flag(
        side,
        "lung_missing",
        f"The mask has {volume_ml:.0f} mL of {side} lung, of {total_ml:.0f} mL in all.",
        "View the scan. After a pneumonectomy there is nothing to do; for an airless lung, supply a mask with it.",
    )


def find_cut_off_flag(sample: QcSample, side: str) -> QcFlag | None:
    """Flag a lung that continues beyond the first or last slice, or beyond the field of view."""
    lung = sample.get_lung(side)
    base_area, apex_area = _compute_end_areas(lung)
    mean_base_area = np.mean([_compute_end_areas(sample.get_lung(name))[0] for name in SIDES])
    causes = []
    if base_area > _MAX_BASE_AREA or mean_base_area > _MAX_MEAN_BASE_AREA:
        causes.append(f"the scan's lowest slice holds {base_area:.0%} of its largest cross-section")
    if apex_area > _MAX_APEX_AREA:
        causes.append(f"the scan's top slice holds {apex_area:.0%} of its largest cross-section")

    tissue = sample.hu > TISSUE_HU
    # The mask may include consolidation, which is no chest wall, or by mistake the wall, which is no sign of a cut.
    wall = tissue & ~sample.lungs
    aerated = lung & ~tissue
    exposed_fraction = max(
        np.count_nonzero((aerated & ~extend_region(wall, axis, direction)).any(axis=axis))
        / np.count_nonzero(lung.any(axis=axis))
        for axis in (0, 1)
        for direction in (1, -1)
    )
    if exposed_fraction > _MAX_EXPOSED_FRACTION:
        causes.append(f"{exposed_fraction:.0%} of its outline reaches the edge of the field of view")
    if not causes:
        return None
    return create_side_flag(
        side,
        "lung_cut_off",
        f"The {side} lung is cut off: {' and '.join(causes)}.",
        "Use a series that covers the whole chest, or exclude the scan.",
    )


def find_short_flag(sample: QcSample, side: str, other_side: str | None) -> QcFlag | None:
    """Flag a lung whose mask ends far from where its apex or base should be.

    `other_side` is None if the mask of the other lung is no reference.
    """
    lung = sample.get_lung(side)
    base, apex = compute_bounds(lung, axis=2)
    areas = compute_profile(lung, axis=2)
    message = None
    if other_side:
        other_base, other_apex = compute_bounds(sample.get_lung(other_side), axis=2)
        apex_difference_mm = (other_apex - apex) * sample.spacing_mm[2]
        base_difference_mm = (base - other_base) * sample.spacing_mm[2]
        if apex_difference_mm > _MAX_APEX_DIFFERENCE_MM:
            message = f"The {side} lung ends {apex_difference_mm:.0f} mm below the {other_side} apex"
        elif base - other_base > _MAX_BASE_DIFFERENCE * (other_apex - other_base + 1):
            message = f"The {side} lung ends {base_difference_mm:.0f} mm above the {other_side} base"
    # Two solid apices are level with each other, but neither lung tapers.
    top_area = areas[np.flatnonzero(areas)[-1]] / areas.max()
    if not message and top_area > _MAX_APEX_AREA:
        message = f"The {side} lung has no apex: it ends at {top_area:.0%} of its largest cross-section"
    if not message:
        return None
    return create_side_flag(
        side,
        "lung_short",
        f"{message}.",
        "View the scan for consolidation, collapse, a mass, a large effusion or a resection. "
        "If the mask misses solid lung, supply one that includes it.",
    )


def _compute_end_areas(lung: Region) -> tuple[float, float]:
    """Return a lung's area in the lowest and in the top slice, as fractions of its largest area."""
    areas = compute_profile(lung, axis=2)
    # Resampling often empties a mask's outermost slice, so the adjacent slice is the fallback.
    base_area, apex_area = ((end[0] or end[-1]) / max(areas.max(), 1) for end in (areas[:2], areas[:-3:-1]))
    return base_area, apex_area
