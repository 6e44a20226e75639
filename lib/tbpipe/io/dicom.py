"""Read one series from a directory of DICOM files or from a multi-frame file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.io.dicom_headers import DicomFiles, DicomImage, create_reader, read_headers
from tbpipe.io.dicom_stack import NotAVolumeError, format_file_names, stack_images
from tbpipe.io.formats import SCAN_SUFFIXES, list_scan_files
from tbpipe.io.volume import Volume, make_corrupt_file_error, validate_shape

MIN_FULL_SERIES_SLICES = 10
"""Series with fewer slices are previews, such as those that time a contrast injection."""


def read_dicom(path: Path, max_voxels: int, series: str | None) -> Volume:
    """Read the series whose UID is `series`, or the only full CT series at `path` if `series` is None."""
    files = read_headers(list_scan_files(path))
    if not files.series:
        raise _make_no_images_error(path, files)
    uid = _select_series_uid(path, files, series)
    try:
        stack = stack_images(files.series[uid], files.get_corrupt_files(uid))
    except NotAVolumeError as error:
        raise InputError(
            f"{path}: series {_describe_series(files.series[uid])} is not a CT volume: {error}. "
            "Export the whole series again and give its directory, or choose another in the `series` column."
        ) from None

    values = np.empty(validate_shape(path, stack.shape, max_voxels), np.float32, order="F")
    frames_by_image = defaultdict(list)
    for slice_index, (image, frame_index) in enumerate(stack.slices):
        frames_by_image[image].append((slice_index, frame_index))
    for image, frames in frames_by_image.items():
        _read_frames(image, frames, values)
    return Volume(values, stack.affine)


def _make_no_images_error(path: Path, files: DicomFiles) -> InputError:
    if files.corrupt_files:
        return make_corrupt_file_error(
            path, f"no DICOM image can be read from {format_file_names(list(files.corrupt_files))}"
        )
    if path.is_dir():
        return InputError(
            f"{path}: there are no DICOM images directly in this directory. Give the directory of one series."
        )
    return InputError(f"{path}: its format is unknown. Give DICOM, or a file ending in {', '.join(SCAN_SUFFIXES)}.")


def _select_series_uid(path: Path, files: DicomFiles, series: str | None) -> str:
    def describe_all(uids: Sequence[str]) -> str:
        return "; ".join(_describe_series(files.series[uid]) for uid in uids)

    if series:
        if series not in files.series:
            raise InputError(
                f"{path}: it has no series {series}. "
                f"Correct the `series` column to one of: {describe_all([*files.series])}."
            )
        return series
    slice_counts = {
        uid: sum(image.size[2] for image in images if image.modality in ("CT", "") and not image.is_scout)
        for uid, images in files.series.items()
    }
    candidate_uids = [uid for uid in slice_counts if slice_counts[uid] >= MIN_FULL_SERIES_SLICES] or [
        uid for uid in slice_counts if slice_counts[uid] > 1
    ]
    if len(candidate_uids) > 1:
        raise InputError(
            f"{path}: it contains {len(candidate_uids)} series: {describe_all(candidate_uids)}. "
            "Put the UID of one in the `series` column."
        )
    return max(slice_counts, key=slice_counts.__getitem__)


def _describe_series(images: Sequence[DicomImage]) -> str:
    image_count = sum(image.size[2] for image in images)
    details = filter(None, (images[0].description, f"{image_count} image{'s' * (image_count != 1)}"))
    return f"{images[0].series_uid} ({', '.join(details)})"


def _read_frames(image: DicomImage, frames: Sequence[tuple[int, int]], values: NDArray) -> None:
    """Decode `image` and copy its frames into `values`. `frames` holds (slice index, frame index) pairs."""
    try:
        # Decode each file separately: the series reader casts all slices to the dtype of the first.
        decoded = create_reader(image.path).Execute()
    except RuntimeError:
        raise make_corrupt_file_error(image.path, "its pixels cannot be decoded") from None
    pixels = sitk.GetArrayViewFromImage(decoded)
    has_per_frame_rescale = len(image.rescales) == len(pixels) and len(set(image.rescales)) > 1
    for slice_index, frame_index in frames:
        plane = pixels[frame_index].T
        if has_per_frame_rescale:
            (first_slope, first_intercept) = image.rescales[0]
            (slope, intercept) = image.rescales[frame_index]
            plane = (plane.astype(np.float64) - first_intercept) / first_slope * slope + intercept
        values[:, :, slice_index] = plane
