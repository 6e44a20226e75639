"""Signs of lung volume loss: an elevated diaphragm and a mediastinal shift."""

import numpy as np

from tbpipe.imaging.measurements.grid import Grid
from tbpipe.imaging.measurements.lung import Lung
from tbpipe.imaging.scan import LEFT, RIGHT


def find_dome_slice(lung: Lung) -> float:
    """Return the diaphragm's slice index, slightly lateral and posterior to the lung's center to avoid the heart."""
    x, y, _ = lung.offsets_mm
    columns = lung.inside[np.hypot(x - 10, y + 10)[..., 0] < 18]
    lowest_slices = columns.argmax(axis=1)[columns.any(axis=1)]
    return float(np.percentile(lowest_slices, (25, 50, 75)).mean()) if lowest_slices.size else np.nan


def measure_mediastinal_shift_mm(grid: Grid) -> float:
    """Return the mean offset of the mediastinum's center from the chest's center, positive towards the right."""
    right = grid.mask == RIGHT
    left = grid.mask == LEFT
    rows = right.any(axis=0) & left.any(axis=0)
    if not rows.any():
        return np.nan
    right = right[:, rows]
    left = left[:, rows]
    mediastinum = (right.argmax(axis=0) - left[::-1].argmax(axis=0)) / 2
    chest = (left.argmax(axis=0) - right[::-1].argmax(axis=0)) / 2
    return float(np.mean(mediastinum - chest) * grid.spacing_mm[0])
