"""Localization of the body in a subsampled scan. Arrays are indexed right, anterior, superior."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_MM = 5
"""The stride of a subsampled scan."""
TISSUE_HU = -300
"""Fat and anything denser lie above it; aerated lung and air lie below."""


def compute_body_mask(hu: NDArray) -> NDArray[np.bool_]:
    """Return the voxels with tissue on all four sides in their slice: a body mask without component labeling."""
    tissue = hu > TISSUE_HU
    # The table's shell is thinner than two strides, whereas a chest wall is thicker.
    tissue[:, 1:] &= tissue[:, :-1]
    inside = np.ones_like(tissue)
    for axis in (0, 1):
        inside &= np.logical_or.accumulate(tissue, axis)
        inside &= np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
    return inside


def find_midline(hu: NDArray, lungs: NDArray) -> float:
    """Return the left-right index of the body's center at the level of `lungs`. It is robust to a missing lung."""
    chest_hu = hu[:, :, lungs.any(axis=(0, 1))]
    if not (chest_hu > TISSUE_HU).any():
        return (len(hu) - 1) / 2
    return float(np.average(np.arange(len(hu)), weights=compute_body_mask(chest_hu).sum(axis=(1, 2))))
