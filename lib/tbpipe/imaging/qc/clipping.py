"""Flags for Hounsfield units that were clipped to a window."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.body import SAMPLE_MM
from tbpipe.imaging.qc.flags import QcFlag
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.io.geometry import compute_sampling_index

_CEILINGS = (
    (200, "hu_clipped_tissue", "Peak and blood HU, calcium, fluid, pleural gaps and burden_points are empty."),
    (300, "hu_clipped_calcium", "Peak HU and calcium are empty."),
    (600, "hu_clipped_bone", "Peak HU is empty."),
)
"""The highest ceiling in HU that raises each flag. Ribs and calcium start at 200 HU; cortical bone exceeds 600 HU."""
_MAX_FLOOR_HU = -975
"""Floors at -1000 and -1024 HU are what scanners write."""
_TOLERANCE_HU = 5
_MIN_SATURATED_FRACTION = 3e-4
"""Of all voxels. The extreme value of a scan that is not clipped occurs in far fewer."""
_MAX_SATURATED_LUNG_FRACTION = 0.4
"""Beyond it the floor replaces the density of normal lung, which is the reference for opacities."""
_REMEDY = "Export the original CT without a window."


def find_clipping_flags(scan: Scan, mask: Mask) -> Iterator[QcFlag]:
    """Yield at most one flag for the ceiling and one for the floor of the scan's values."""
    strides = compute_sampling_index(scan.spacing_mm, SAMPLE_MM)
    hu = scan.hu[strides].copy(order="K")
    ceiling_hu = float(hu.max())
    if _is_saturated(hu, ceiling_hu):
        for max_ceiling_hu, name, effect in _CEILINGS:
            if round(ceiling_hu) <= max_ceiling_hu:
                message = f"Values above {ceiling_hu:.0f} HU are clipped."
                yield QcFlag(name=name, message=message, remedy=f"{_REMEDY} {effect}")
                break

    floor_hu = float(hu.min())
    if floor_hu > _MAX_FLOOR_HU and _is_saturated(hu, floor_hu):
        lung_hu = hu[mask[strides] > 0]
        lung_fraction = np.count_nonzero(lung_hu < floor_hu + _TOLERANCE_HU) / max(lung_hu.size, 1)
        message = f"Values below {floor_hu:.0f} HU are clipped, including {lung_fraction:.0%} of the lung."
        if lung_fraction > _MAX_SATURATED_LUNG_FRACTION:
            effect = "Lung densities, cavities, ground glass and the lesion totals are empty."
            yield QcFlag(name="hu_clipped_lung", message=message, remedy=f"{_REMEDY} {effect}")
        else:
            effect = "Mean and low densities, contrasts, cavities and burden_points are empty."
            yield QcFlag(name="hu_clipped_air", message=message, remedy=f"{_REMEDY} {effect}")


def _is_saturated(hu: NDArray[np.float32], limit_hu: float) -> bool:
    return bool(np.count_nonzero(np.abs(hu - limit_hu) < _TOLERANCE_HU) > _MIN_SATURATED_FRACTION * hu.size)
