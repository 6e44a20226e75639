"""Read NRRD and MetaImage. SimpleITK substitutes defaults for missing geometry, so the header is also parsed here."""

import math
import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.io.formats import NRRD_SUFFIXES, list_scan_files, read_header_fields
from tbpipe.io.geometry import FROM_LPS
from tbpipe.io.volume import Volume, make_corrupt_file_error, validate_shape

_MM_PER_UNIT = {r"m|met(er|re)s?": 1000.0, r"cm|centimet(er|re)s?": 10.0, r"[uµμ]m|micro(n|meter|metre)s?": 0.001}
_ANATOMICAL_SPACES = r"RAS|LAS|LPS|(RIGHT|LEFT)-\w+-SUPERIOR"
"""The NRRD spaces that SimpleITK converts. It assumes LPS for spaces with a time axis."""
_MAX_EXTRA_BYTES = 1 << 20
"""The maximum size of non-voxel data in a compressed stream, such as the header of another format."""
_InflateError: type[Exception] = isal_zlib.error  # type: ignore[assignment]  # its stub says that it is an instance


def read_itk_file(path: Path, max_voxels: int) -> Volume:
    is_nrrd = path.suffix.lower() in NRRD_SUFFIXES
    files = list_scan_files(path)
    for file in files:
        if not file.is_file():
            raise InputError(f"{path}: its voxels are in {file}, which is missing. Copy both files together.")
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    fields = read_header_fields(path)
    try:
        reader.ReadImageInformation()
        component_count = reader.GetNumberOfComponents()
        shape = validate_shape(path, [*reader.GetSize(), *[component_count] * (component_count > 1)], max_voxels)
        if fields.get("encoding" if is_nrrd else "compresseddata", "").lower() in ("gz", "gzip", "true"):
            dtype = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
            values = _decompress_voxels(path, files[1:] or files, fields, dtype, math.prod(shape))
        else:
            values = sitk.GetArrayFromImage(reader.Execute()).T
    except (RuntimeError, _InflateError) as error:
        # SimpleITK's messages name its source files, and give the wrong cause for MetaImage.
        raise make_corrupt_file_error(
            path, error if isinstance(error, _InflateError) else "SimpleITK cannot read it"
        ) from None

    dimension = reader.GetDimension()
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(reader.GetDirection(), (dimension, dimension))[:3, :3] * reader.GetSpacing()[:3]
    affine[:3, 3] = reader.GetOrigin()[:3]
    if unit := re.search(r"\w+", fields.get("spaceunits" if is_nrrd else "distanceunits", "").lower()):
        affine[:3] *= next((scale for pattern, scale in _MM_PER_UNIT.items() if re.fullmatch(pattern, unit[0])), 1.0)

    if is_nrrd:
        has_spacing = "spacedirections" in fields or "spacings" in fields
        is_oriented = "spacedirections" in fields and bool(
            re.fullmatch(_ANATOMICAL_SPACES, fields.get("space", "").upper())
        )
        has_position = "spaceorigin" in fields
    else:
        has_spacing = bool(fields.keys() & {"elementspacing", "elementsize"})
        is_oriented = bool(fields.keys() & {"transformmatrix", "rotation", "orientation"})
        has_position = bool(fields.keys() & {"offset", "position", "origin"})
    if not has_spacing:
        raise InputError(f"{path}: its header has no voxel spacing. Convert it again from the original.")
    orientation_issue = (
        None if is_oriented and has_position else f"its header has no {'position' if is_oriented else 'orientation'}"
    )
    return Volume(values.reshape(shape, order="F"), FROM_LPS @ affine, is_oriented, orientation_issue)


def _decompress_voxels(
    header_path: Path, files: list[Path], fields: dict[str, str], dtype: np.dtype, voxel_count: int
) -> NDArray:
    """Decompress the voxels in `files` into a flat array.

    SimpleITK does not verify the NRRD checksum, and fills missing MetaImage voxels with uninitialized memory.
    """
    bytes_per_file = voxel_count * dtype.itemsize // len(files)
    skip_bytes = max(int(fields.get("byteskip", 0)), 0)
    chunks = []
    for file in files:
        with file.open("rb") as stream:
            if file == header_path:
                is_nrrd = header_path.suffix.lower() in NRRD_SUFFIXES
                for line in stream:
                    if not line.strip() if is_nrrd else line.lstrip().startswith(b"ElementDataFile"):
                        break
            for _ in range(int(fields.get("lineskip", 0))):
                stream.readline()
            stream.seek(max(int(fields.get("headersize", 0)), stream.tell()))
            decompressor = isal_zlib.decompressobj(isal_zlib.MAX_WBITS | 32)
            data = decompressor.decompress(stream.read(), skip_bytes + bytes_per_file + _MAX_EXTRA_BYTES)
        if not decompressor.eof or len(data) < skip_bytes + bytes_per_file:
            raise _InflateError("it does not end with its last voxel")
        start = len(data) - bytes_per_file if fields.get("byteskip") == "-1" else skip_bytes
        chunks.append(memoryview(data)[start : start + bytes_per_file])
    byte_orders = (fields.get(key, "").lower() for key in ("endian", "binarydatabyteordermsb", "elementbyteordermsb"))
    return np.frombuffer(b"".join(chunks), dtype.newbyteorder(">" if {"big", "true"} & set(byte_orders) else "<"))
