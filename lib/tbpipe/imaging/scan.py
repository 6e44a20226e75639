"""A CT volume with its geometry, and the labels of a lung mask."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

AIR_HU = -1024
AERATED_HU = -400
"""Halfway between lung and soft tissue, so that the boundary between them does not depend on the resolution."""
RIGHT, LEFT = 1, 2
SIDES = ("right", "left")
"""The order of the two lungs in every array. `SIDES[i]` has the mask label `i + 1`."""

Mask = NDArray[np.uint8]
"""On a scan's grid: 0 outside the lungs, `RIGHT` and `LEFT` in the patient's right and left lung."""


@dataclass(frozen=True, eq=False)
class Scan:
    """A CT volume with its geometry.

    Parameters
    ----------
    hu : ndarray of float32, shape (x, y, z)
        Hounsfield units, at least `AIR_HU`. Indices increase towards the patient's right, anterior and superior.
    affine : ndarray of float64, shape (4, 4)
        Maps voxel indices to RAS coordinates in mm.
    stored_axes : str
        The direction of each axis in the file, such as "LPS".
    header_axes : str, optional
        The directions in the header, if `reading.orientation` overrode them. Masks drawn on the scan inherit them.
    """

    hu: NDArray[np.float32]
    affine: NDArray[np.float64]
    stored_axes: str = "RAS"
    header_axes: str | None = None

    @property
    def spacing_mm(self) -> NDArray[np.float64]:
        """The voxel size along each axis of `hu`, with shape (3,)."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        """The volume of one voxel."""
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000
