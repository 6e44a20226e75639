"""The pleural gap: the distance from the aerated lung to the ribs behind it.

A healthy lung touches the ribs. Rays are cast posteriorly in each slice, and only those that cross aerated lung and
then intersect a rib count. That excludes the liver and the spleen (no lung in front of them), the heart (no rib
behind it) and the back muscles (beyond the ribs).
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tbpipe.imaging.measurements.lung import compute_profile_bounds
from tbpipe.imaging.morphology import FloatArray, Region, Spacing, dilate_by_radius
from tbpipe.imaging.scan import AERATED_HU

ANGLES = np.radians(np.arange(-21, 76, 3))
"""From posterior to lateral, which is where fluid collects in a supine patient."""
RADII_MM = np.arange(170, dtype=np.float32)
FAT_HU = -50
RIB_HU = 150
RIB_PITCH_MM = 36
"""Any segment of the chest wall of this height contains a rib."""


def measure_pleural_gap_mm(hu: FloatArray, mask: Region, spacing_mm: Spacing) -> tuple[float, float]:
    """Return the 95th percentile and the mean over the rays. Arrays are indexed lateral, anterior, superior."""
    # Near the apex the wall is so oblique that an axial ray is almost tangent to it.
    base, apex = compute_profile_bounds(mask.sum(axis=(0, 1)))
    top = int(np.ceil(base + 0.8 * (apex - base)))
    origin = np.array(ndimage.center_of_mass(mask.sum(axis=2)))
    directions = np.array([np.sin(ANGLES), -np.cos(ANGLES)]) / spacing_mm[:2, None]
    points = origin[:, None, None] + directions[..., None] * RADII_MM
    margin = round(RIB_PITCH_MM / 2 / spacing_mm[2])
    first = max(int(base) - margin, 0)
    hu = hu[..., first : top + margin]
    mask = mask[..., first : top + margin]
    rays = _sample_slices(hu, points)
    aerated = (rays < AERATED_HU) & (_sample_slices(dilate_by_radius(mask, 4, spacing_mm), points) > 0.5)
    aerated[..., top - first :] = False
    crosses_lung = np.asarray(aerated.any(axis=1))
    if not crosses_lung.any():
        return np.nan, np.nan

    lung_mm = (aerated * (RADII_MM[:, None] + 0.5)).max(axis=1)
    beyond_mm = np.where(crosses_lung[:, None], RADII_MM[:, None] - lung_mm[:, None], -1)
    gap_mm = _trace_gap_mm(ndimage.gaussian_filter(rays, (0.6, 1, 0), mode="nearest"), beyond_mm, spacing_mm[2])[
        crosses_lung
    ]
    return float(np.percentile(gap_mm, 95)), float(gap_mm.mean())


def _trace_gap_mm(rays: FloatArray, beyond_mm: FloatArray, slice_mm: float) -> FloatArray:
    """Return the thickness of the gap behind the lung, with shape (angle, slice).

    The arguments are (angle, radius, slice): the density, and the distance beyond the lung's surface.
    """

    def find_first_hit_mm(is_hit: Region) -> FloatArray:
        return np.where(is_hit, beyond_mm, np.inf).min(axis=1)

    def compute_window_size(height_mm: float) -> int:
        return 2 * round(height_mm / 2 / slice_mm) + 1

    # A ray that passes between two ribs takes the distance of the nearest one above or below.
    rib_mm = ndimage.minimum_filter1d(
        find_first_hit_mm((rays > RIB_HU) & (beyond_mm > 0)), compute_window_size(RIB_PITCH_MM), axis=1
    )
    # Fat terminates the gap: the diaphragm and the chest wall contain fat, and fluid does not.
    gap_mm = np.minimum(rib_mm, find_first_hit_mm((rays < FAT_HU) & (beyond_mm > 5)))
    gap_mm[np.isinf(rib_mm) | (beyond_mm < 0).all(axis=1)] = 0
    # The median keeps fluid, which extends along the wall, and removes small pleural lesions.
    return ndimage.median_filter(gap_mm, (7, compute_window_size(20)), mode="nearest")


def _sample_slices(values: NDArray, points: NDArray[np.float64]) -> FloatArray:
    """Interpolate every axial slice at the same points (x or y, angle, radius). Beyond the edge, the edge repeats."""
    last = np.reshape(values.shape[:2], (2, 1, 1)) - 1
    points = np.clip(points, 0, last)
    low = points.astype(int)
    x0, y0 = low
    x1, y1 = np.minimum(low + 1, last)
    dx, dy = (points - low).astype(np.float32)[..., None]
    back, front = (values[x0, y] * (1 - dx) + values[x1, y] * dx for y in (y0, y1))
    return back * (1 - dy) + front * dy
