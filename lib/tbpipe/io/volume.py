"""An image as stored in its file, and the validation that all formats share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.io.geometry import Affine, compute_spacing_mm


@dataclass(frozen=True, eq=False)
class Volume:
    values: NDArray
    """The voxels in the file's axis order and dtype, before `slope` and `intercept` are applied."""
    affine: Affine
    """If `oriented` is False, only the spacing is meaningful."""
    oriented: bool = True
    orientation_issue: str | None = None
    """Why the header's orientation is unreliable, or None."""
    slope: float = 1
    intercept: float = 0


def validate_shape(path: Path, shape: Sequence[int], max_voxels: int) -> tuple[int, ...]:
    """Return the 3D shape. Raise `InputError` unless `shape` is a single volume of at most `max_voxels` voxels."""
    shape_text = " x ".join(map(str, shape))
    if min(shape, default=0) < 1:
        raise InputError(
            f"{path}: the header is corrupt: it gives the size {shape_text}. Copy or export the file again."
        )
    if math.prod(shape) > max_voxels:
        raise InputError(
            f"{path}: the header claims {shape_text} voxels, over the limit of {max_voxels:,}. "
            "It is probably corrupt; if the image is that large, raise reading.max_voxels."
        )
    if (volume_count := math.prod(shape[3:])) > 1:
        raise InputError(f"{path}: it contains {volume_count} volumes ({shape_text}), not one. Save one as a 3D file.")
    if len(shape) < 3 or min(shape[:3]) == 1:
        raise InputError(f"{path}: it is a single slice ({shape_text}). Give a whole volume, or a series directory.")
    return tuple(shape[:3])


def check_affine(path: Path, affine: Affine) -> None:
    # Gantry tilt reaches 30 degrees, where the determinant is still 0.87 of the product of the spacings.
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) <= 0.5 * compute_spacing_mm(affine).prod():
        raise InputError(
            f"{path}: the header gives no usable voxel spacing and directions. Convert it again from the original."
        )


def make_corrupt_file_error(path: Path, cause: object) -> InputError:
    return InputError(f"{path}: the file is truncated or corrupt ({cause}). Copy or export it again.")
