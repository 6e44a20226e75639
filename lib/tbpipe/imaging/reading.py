"""Reading of scans. Every valid format and axis order of the same volume gives the same `Scan`."""

from pathlib import Path

from tbpipe.errors import InputError
from tbpipe.imaging.hounsfield import convert_to_hu
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import Scan
from tbpipe.io.formats import METAIMAGE_SUFFIXES, NIFTI_SUFFIXES, NRRD_SUFFIXES
from tbpipe.io.geometry import compute_ras_affine, get_axis_codes, get_ras_view, override_orientation
from tbpipe.io.volume import Volume, check_affine

DEFAULT_READING = ReadingSettings()


def read_scan(path: str | Path, settings: ReadingSettings = DEFAULT_READING, series: str | None = None) -> Scan:
    """Read a CT volume, convert it to Hounsfield units and reorient it to RAS.

    Parameters
    ----------
    path : str or Path
        A NIfTI, NRRD or MetaImage file, a directory of DICOM files, or a multi-frame DICOM file.
    settings : ReadingSettings
        Overrides for a missing or wrong header, and the size limit.
    series : str, optional
        The SeriesInstanceUID to read from a directory that contains several series.

    Returns
    -------
    Scan
        Its `hu` has shape (x, y, z), with indices that increase towards the patient's right, anterior and superior.

    Raises
    ------
    InputError
        If the file is missing or corrupt, its orientation is ambiguous, or its values are not Hounsfield units.
    """
    path = Path(path)
    volume = read_volume(path, settings.max_voxels, series)
    header_axes = get_axis_codes(volume.affine)
    override_axes = settings.get_override_axes(None if volume.orientation_issue else header_axes)
    if volume.orientation_issue and not override_axes:
        raise InputError(
            f"{path}: {volume.orientation_issue}, so left and right are ambiguous. Convert it again from the original, "
            "or set its axis directions in reading.orientation, such as LPS."
        )
    axes = override_axes or header_axes
    affine = compute_ras_affine(override_orientation(volume.affine, header_axes, axes), volume.values.shape, axes)
    hu = convert_to_hu(path, get_ras_view(volume.values, axes), volume.slope, volume.intercept, settings)
    return Scan(hu, affine, stored_axes=axes, header_axes=header_axes if override_axes else None)


def read_volume(path: Path, max_voxels: int, series: str | None = None) -> Volume:
    """Read a scan or a mask in its stored axis order and dtype."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or directory. Correct the path.")
    name = "" if path.is_dir() else path.name.lower()
    # Readers are imported lazily: a job reads one format, and nibabel and SimpleITK are slow to import.
    try:
        if name.endswith(NIFTI_SUFFIXES):
            from tbpipe.io.nifti import read_nifti

            volume = read_nifti(path, max_voxels)
        elif name.endswith(NRRD_SUFFIXES + METAIMAGE_SUFFIXES):
            from tbpipe.io.itk_files import read_itk_file

            volume = read_itk_file(path, max_voxels)
        else:
            from tbpipe.io.dicom import read_dicom

            volume = read_dicom(path, max_voxels, series)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}. Make it readable.") from None
    check_affine(path, volume.affine)
    return volume
