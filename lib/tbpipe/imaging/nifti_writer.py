"""Encoding of masks and maps as NIfTI files that overlay their scan's file in a viewer."""

import io
from pathlib import Path

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from numpy.typing import NDArray

from tbpipe.imaging.scan import Scan
from tbpipe.io.formats import NIFTI_SUFFIXES
from tbpipe.io.geometry import Affine, compute_ras_affine, make_axis_affine, override_orientation

_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


class NiftiEncoder:
    """Encodes volumes on the grid of `Scan.hu` with the axis order and the geometry of the scan's file.

    Viewers do not apply `reading.orientation`, so an overridden header is reproduced and not corrected.

    Parameters
    ----------
    scan : Scan
        The scan as `read_scan` returned it.
    image_path : Path
        The file or directory that it was read from.
    """

    def __init__(self, scan: Scan, image_path: Path) -> None:
        self._stored_axes = scan.stored_axes
        shape = get_stored_view(scan.hu, scan.stored_axes).shape
        self._header = Nifti1Header()
        self._header.set_data_dtype(np.uint8)
        self._header.set_data_shape(shape)
        self._header.set_data_offset(Nifti1Header.single_vox_offset)
        if image_path.is_file() and image_path.name.lower().endswith(NIFTI_SUFFIXES):
            _copy_geometry(_read_header(image_path), self._header)
        else:
            affine = scan.affine @ _compute_index_transform(shape, scan.stored_axes)
            affine = override_orientation(affine, scan.stored_axes, scan.header_axes or scan.stored_axes)
            self._header.set_qform(affine, "scanner")
            self._header.set_sform(affine, "scanner")
            self._header.set_xyzt_units("mm")

    def encode(self, values: NDArray[np.uint8 | np.bool_], slope: float = 1) -> bytes:
        """Return the content of a ``.nii.gz`` file. Equal arguments give equal bytes.

        Parameters
        ----------
        values : ndarray of uint8 or bool
            With the shape and the axis order of `Scan.hu`.
        slope : float
            The factor by which readers multiply the stored values.
        """
        self._header.set_slope_inter(slope, 0)
        stored = get_stored_view(values, self._stored_axes).view(np.uint8)
        buffer = io.BytesIO()
        with igzip.IGzipFile(fileobj=buffer, mode="wb", mtime=0) as stream:
            stream.write(self._header.binaryblock.ljust(Nifti1Header.single_vox_offset, b"\0"))
            for plane in stored.T:
                stream.write(np.ascontiguousarray(plane).tobytes())
        return buffer.getvalue()


def get_stored_view(values: NDArray, stored_axes: str) -> NDArray:
    """Return a view of `values`, indexed as `Scan.hu`, in the file's axis order. It inverts `get_ras_view`."""
    transposed = values.transpose(np.abs(make_axis_affine(stored_axes)[:3, :3]).argmax(axis=0))
    return np.flip(transposed, tuple(axis for axis, letter in enumerate(stored_axes) if letter in "LPI"))


def compute_stored_index(scan: Scan, voxel: tuple[int, int, int]) -> list[int]:
    """Convert an index into `Scan.hu` to the index of that voxel in the scan's file."""
    shape = get_stored_view(scan.hu, scan.stored_axes).shape
    to_stored = compute_ras_affine(np.eye(4), shape, scan.stored_axes)
    return (to_stored[:3] @ [*voxel, 1]).astype(int).tolist()


def _compute_index_transform(stored_shape: tuple[int, ...], stored_axes: str) -> Affine:
    """Compute the affine from the file's voxel indices to those of `Scan.hu`."""
    return np.linalg.inv(compute_ras_affine(np.eye(4), stored_shape, stored_axes)).astype(np.float64)


def _read_header(path: Path) -> Nifti1Header:
    with path.open("rb") as file:
        stream = igzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        block = stream.read(Nifti2Header.sizeof_hdr)
    header_class = Nifti2Header if block[4:8] == b"n+2\0" else Nifti1Header
    return header_class(block[: header_class.sizeof_hdr], check=False)


def _copy_geometry(source: Nifti1Header, target: Nifti1Header) -> None:
    """Copy the fields verbatim, since viewers disagree on headers whose qform and sform differ or are absent."""
    for field in _GEOMETRY_FIELDS:
        target[field] = source[field]
    pixdim = target["pixdim"]
    pixdim[:4] = -1 if pixdim[0] < 0 else 1, *np.abs(pixdim[1:4])
    qform_code = int(target["qform_code"])
    sform_code = int(target["sform_code"])
    if sform_code > 0 >= qform_code:
        target.set_qform(target.get_sform(), "scanner")
    elif qform_code > 0 >= sform_code:
        target.set_sform(target.get_qform(), "scanner")
