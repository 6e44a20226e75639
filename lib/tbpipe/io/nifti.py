"""Read NIfTI-1 and NIfTI-2. nibabel parses the header; the voxels are read here to always verify the checksum."""

import math
from pathlib import Path
from typing import IO, Any

import numpy as np
from isal import igzip, isal_zlib
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError

from tbpipe.errors import InputError
from tbpipe.io.geometry import Affine, get_axis_codes
from tbpipe.io.volume import Volume, check_affine, make_corrupt_file_error, validate_shape

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
"""Keyed by the NIfTI unit codes for meters and microns. Any other code means mm."""
_CHUNK_BYTES = 1 << 18
_CORRUPT_FILE_ERRORS: tuple[Any, ...] = (
    EOFError,
    igzip.BadGzipFile,
    isal_zlib.error,
    HeaderDataError,
    KeyError,
    ValueError,
    OverflowError,
)


def read_nifti(path: Path, max_voxels: int) -> Volume:
    try:
        with path.open("rb") as file:
            # Detect gzip by its magic number: browsers decompress downloads and keep the file name.
            stream = igzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            header = _read_header(path, stream)
            shape = validate_shape(path, header.get_data_shape(), max_voxels)
            dtype = header.get_data_dtype()
            if dtype.kind not in "iuf":
                raise InputError(f"{path}: its voxels are colors or complex numbers. Convert the original CT again.")
            stream.seek(max(header.get_data_offset(), header.single_vox_offset))
            values = _read_to_end(stream, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape, order="F")
        slope, intercept = header.get_slope_inter()
        affine, is_oriented, orientation_issue = _read_geometry(path, header)
    except _CORRUPT_FILE_ERRORS as error:
        raise make_corrupt_file_error(path, error) from None
    affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return Volume(values, affine, is_oriented, orientation_issue, slope or 1, intercept or 0)


def _read_header(path: Path, stream: IO[bytes]) -> Nifti1Header:
    block = stream.read(Nifti1Header.sizeof_hdr)
    # check=False, because nibabel's checks replace a missing spacing with 1 mm.
    if block[344:348] == b"n+1\0":
        return Nifti1Header(block, check=False)
    if block[4:8] == b"n+2\0":
        block += stream.read(Nifti2Header.sizeof_hdr - len(block))
        if len(block) == Nifti2Header.sizeof_hdr:
            return Nifti2Header(block, check=False)
    raise make_corrupt_file_error(path, "it does not start with a NIfTI header")


def _read_to_end(stream: IO[bytes], byte_count: int) -> np.ndarray:
    data = np.empty(byte_count, np.uint8)
    for start in range(0, byte_count, _CHUNK_BYTES):
        chunk = data[start : start + _CHUNK_BYTES]
        if stream.readinto(chunk) < len(chunk):  # type: ignore[attr-defined]
            raise EOFError("it ends before its last voxel")
    # gzip verifies its checksum only at the end of the stream.
    while stream.read(_CHUNK_BYTES):
        pass
    return data


def _read_geometry(path: Path, header: Nifti1Header) -> tuple[Affine, bool, str | None]:
    """Return the affine, whether the header has an orientation, and why that is unreliable, if it is."""
    pixdim = header["pixdim"]
    pixdim[:4] = -1 if pixdim[0] < 0 else 1, *np.abs(pixdim[1:4])
    has_qform = header["qform_code"] > 0
    has_sform = header["sform_code"] > 0
    if not has_qform and not has_sform:
        return np.diag([*pixdim[1:4], 1.0]), False, "its header has no orientation (qform and sform codes are 0)"
    affine = header.get_sform() if has_sform else header.get_qform()
    check_affine(path, affine)
    if has_qform and has_sform and pixdim[1:4].all():
        qform_axes = get_axis_codes(header.get_qform())
        sform_axes = get_axis_codes(affine)
        if qform_axes != sform_axes:
            return affine, True, f"its header contradicts itself: the qform says {qform_axes}, the sform {sform_axes}"
    return affine, True, None
