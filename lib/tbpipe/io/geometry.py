"""Affines and axis codes. A code names the direction of increasing index: "LPS" is left, posterior, superior."""

from itertools import permutations

import numpy as np
from numpy.typing import NDArray

Affine = NDArray[np.float64]
"""A 4 x 4 matrix from voxel indices to RAS coordinates in mm."""

FROM_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""The transform from the LPS coordinates of DICOM and ITK to RAS."""


def get_axis_codes(affine: Affine) -> str:
    """Return the anatomical directions nearest to the three axes of `affine`, such as "LPS"."""
    cosines = affine[:3, :3] / compute_spacing_mm(affine)
    rows = max(permutations(range(3)), key=lambda rows: np.abs(cosines[rows, range(3)]).sum())
    return "".join(("RAS" if cosines[row, axis] > 0 else "LPI")[row] for axis, row in enumerate(rows))


def compute_spacing_mm(affine: Affine) -> NDArray[np.float64]:
    return np.linalg.norm(affine[:3, :3], axis=0)


def make_axis_affine(axes: str) -> Affine:
    """Return the affine of 1 mm voxels whose axes point exactly along `axes`."""
    affine = np.diag([0.0, 0.0, 0.0, 1.0])
    for axis, code in enumerate(axes):
        affine["RASLPI".index(code) % 3, axis] = 1 if code in "RAS" else -1
    return affine


def override_orientation(affine: Affine, header_axes: str, actual_axes: str) -> Affine:
    """Rotate and reflect `affine` so that axes that point along `header_axes` point along `actual_axes`."""
    return make_axis_affine(actual_axes) @ make_axis_affine(header_axes).T @ affine


def get_ras_view(values: NDArray, axes: str) -> NDArray:
    """Return a view of `values`, stored along `axes`, whose indices increase to the right, anterior and superior."""
    flipped = np.flip(values, tuple(axis for axis, code in enumerate(axes) if code in "LPI"))
    return flipped.transpose(np.abs(make_axis_affine(axes)[:3, :3]).argmax(axis=1))


def compute_ras_affine(affine: Affine, shape: tuple[int, ...], axes: str) -> Affine:
    """Return the affine of `get_ras_view` for an array with the stored `affine`, `shape` and `axes`."""
    ras_to_stored = make_axis_affine(axes).T
    ras_to_stored[:3, 3] = [size - 1 if code in "LPI" else 0 for size, code in zip(shape, axes, strict=True)]
    return affine @ ras_to_stored


def compute_sampling_index(spacing_mm: NDArray[np.float64], step_mm: float) -> tuple[slice, slice, slice]:
    """Return slices that keep about one voxel per `step_mm` along each axis."""
    # The small margin keeps spacings that differ in their last digit from rounding to different steps.
    x, y, z = (slice(None, None, max(1, int(step_mm / spacing + 0.51))) for spacing in spacing_mm)
    return x, y, z
