"""The flag for lungs that no adult has, which points to a wrong voxel size."""

import numpy as np

from tbpipe.imaging.qc.flags import QcFlag
from tbpipe.imaging.qc.regions import Region, compute_bounds
from tbpipe.imaging.qc.sample import QcSample

_WIDTH_MM = (150, 360)
_DEPTH_MM = (90, 270)
_HEIGHT_MM = (100, 370)
_HEIGHT_TO_WIDTH = (0.5, 1.7)
_VOLUME_ML = (600, 11_000)


def find_size_flag(sample: QcSample, lungs: Region, is_whole: bool) -> QcFlag | None:
    """Flag lungs whose extent, proportions or volume are outside the range of adults.

    Parameters
    ----------
    sample : QcSample
        The scan.
    lungs : ndarray of bool
        Both lungs on the sample's grid. It must not be empty.
    is_whole : bool
        False if part of a lung is known to be absent. Only the upper limits apply then.
    """
    extents_mm = [(np.ptp(compute_bounds(lungs, axis)) + 1) * sample.spacing_mm[axis] for axis in range(3)]
    # Sorted, so that the limits also hold for a patient on one side.
    depth_mm, width_mm = sorted(extents_mm[:2])
    height_mm = extents_mm[2]
    quantities: list[tuple[str, float, tuple[float, float]]] = [
        ("width {:.0f} mm", width_mm, _WIDTH_MM),
        ("depth {:.0f} mm", depth_mm, _DEPTH_MM),
        ("height {:.0f} mm", height_mm, _HEIGHT_MM),
        ("volume {:.0f} mL", sample.compute_volume_ml(lungs), _VOLUME_ML),
    ]
    if is_whole:
        quantities.append(("height to width {:.2f}", height_mm / width_mm, _HEIGHT_TO_WIDTH))
    outliers = [
        f"{template.format(value)} (expected {minimum} to {maximum})"
        for template, value, (minimum, maximum) in quantities
        if value > maximum or (is_whole and value < minimum)
    ]
    if not outliers:
        return None
    return QcFlag(
        name="lung_size_implausible",
        message=f"The lungs' size is implausible for an adult: {', '.join(outliers)}.",
        remedy="Correct the voxel size in the file's header, unless the patient is a young child. "
        "Volumes, lengths, counts and burden_points are empty; fractions and densities are kept.",
    )
