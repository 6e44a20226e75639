"""Find the DICOM series in a hospital export, and select one for each visit."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tbpipe.errors import InputError
from tbpipe.io.dicom import MIN_FULL_SERIES_SLICES
from tbpipe.io.dicom_headers import DicomImage, read_headers
from tbpipe.io.dicom_stack import NotAVolumeError, format_file_names, stack_images
from tbpipe.io.formats import METAIMAGE_SUFFIXES, NIFTI_SUFFIXES, NRRD_SUFFIXES, list_directory_files

SELECTION_RULE = (
    "Of a visit's axial CT series that stack into a volume, prefer in turn: one that is not a projection (MIP), "
    "one not described as another body part, one long enough for a chest, an original over a derived one, "
    "the thinnest slices down to 1 mm, the most slices."
)

_MIN_AXIAL_COSINE = np.cos(np.radians(35))
_CHEST_LENGTH_MM = 200
_PROJECTION = re.compile(r"(?<![a-z])(mip|minip)(?![a-z])", re.IGNORECASE)
_CHEST = re.compile(r"chest|thora|lung|pulm|hrct|torax", re.IGNORECASE)
_OTHER_BODY_PART = re.compile(r"abd|pelvi|liver|head(?! ?first)|brain|skull|neck|spine", re.IGNORECASE)


@dataclass(frozen=True)
class Series:
    """A summary of one DICOM series, computed from its headers."""

    directory: Path
    """The `path` argument of `read_scan`; `uid` is its `series` argument."""
    uid: str
    patient: str
    study_uid: str
    date: str
    """YYYYMMDD as in the header, or empty."""
    accession: str
    description: str
    modality: str
    file_count: int
    slices: int
    thickness_mm: float | None
    """The spacing between slices, or None if they do not form a volume."""
    is_axial: bool
    image_type: str
    kernel: str
    error_message: str | None
    """Why `read_scan` would reject the series, judged from the headers alone."""


def find_series(root: str | Path, on_directory: Callable[[Path], object] | None = None) -> list[Series]:
    """Find every DICOM series under `root`. `on_directory` is called with each directory before it is read."""
    all_series = []
    try:
        for directory in _walk_directories(Path(root)):
            if on_directory:
                on_directory(directory)
            non_dicom_suffixes = NIFTI_SUFFIXES + NRRD_SUFFIXES + METAIMAGE_SUFFIXES
            files = read_headers(
                [path for path in list_directory_files(directory) if not path.name.lower().endswith(non_dicom_suffixes)]
            )
            all_series += [
                _summarize_series(directory, images, files.get_corrupt_files(uid))
                for uid, images in files.series.items()
            ]
            if files.corrupt_files and not files.series:
                all_series.append(_make_corrupt_series(directory, list(files.corrupt_files)))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Make it readable, or move it away.") from None
    return all_series


def select_series(visit: Sequence[Series]) -> tuple[Series | None, dict[str, str]]:
    """Select a series of `visit` by `SELECTION_RULE`. Return it, or None, and the reason for each series UID."""
    reasons = {series.uid: rejection_reason for series in visit if (rejection_reason := _get_rejection_reason(series))}
    usable = sorted(
        (series for series in visit if not _get_rejection_reason(series)),
        key=lambda series: (series.uid, series.directory),
    )
    if not usable:
        return None, reasons
    best = min(usable, key=lambda series: [rank for rank, _ in _compute_ranks(series)])
    for series in usable:
        losing_reasons = (
            reason
            for (rank, reason), (best_rank, _) in zip(_compute_ranks(series), _compute_ranks(best), strict=True)
            if rank != best_rank
        )
        reasons[series.uid] = next(losing_reasons, "as good as the chosen series, whose UID sorts first")
    reasons[best.uid] = (
        "the only axial CT volume" if len(usable) == 1 else f"the best of {len(usable)} axial CT volumes"
    )
    return best, reasons


def _walk_directories(root: Path) -> Iterator[Path]:
    def raise_error(error: OSError) -> None:
        raise error

    # Cohorts are often assembled from symlinks, which may form a cycle.
    visited = set()
    for directory, subdirectories, _ in os.walk(root, onerror=raise_error, followlinks=True):
        resolved_path = Path(directory).resolve()
        if resolved_path in visited:
            subdirectories.clear()
            continue
        visited.add(resolved_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        yield Path(directory)


def _summarize_series(directory: Path, images: Sequence[DicomImage], corrupt_files: Sequence[Path]) -> Series:
    reference_image = images[len(images) // 2]
    slice_count = sum(image.size[2] for image in images)
    thickness_mm = None
    error_message = None
    try:
        stack = stack_images(images, corrupt_files)
        reference_image = stack.slices[0][0]
        slice_count = len(stack.slices)
        thickness_mm = round(float(np.linalg.norm(stack.affine[:3, 2])), 3)
    except NotAVolumeError as error:
        error_message = str(error)
    cosines = reference_image.cosines
    return Series(
        directory=directory,
        uid=reference_image.series_uid,
        patient=reference_image.patient,
        study_uid=reference_image.study_uid,
        date=reference_image.date,
        accession=reference_image.accession,
        description=reference_image.description,
        modality=reference_image.modality,
        file_count=len(images),
        slices=slice_count,
        thickness_mm=thickness_mm,
        is_axial=len(cosines) == 6 and bool(abs(np.cross(cosines[:3], cosines[3:])[2]) > _MIN_AXIAL_COSINE),
        image_type=reference_image.image_type,
        kernel=reference_image.kernel,
        error_message=error_message,
    )


def _make_corrupt_series(directory: Path, corrupt_files: Sequence[Path]) -> Series:
    """Return a placeholder series, so that a directory with only corrupt files is reported and not skipped."""
    error_message = f"these files are truncated or corrupt: {format_file_names(corrupt_files)}"
    return Series(directory, "", "", "", "", "", "", "", len(corrupt_files), 0, None, False, "", "", error_message)


def _get_rejection_reason(series: Series) -> str | None:
    if series.modality not in ("CT", ""):
        return f"it is {series.modality}, not CT"
    if series.error_message:
        return series.error_message
    if not series.is_axial:
        return "it is not axial"
    if series.slices < MIN_FULL_SERIES_SLICES:
        return f"it has only {series.slices} slices"
    return None


def _compute_ranks(series: Series) -> list[tuple[float, str]]:
    """Return a (rank, rejection reason) pair for each criterion of `SELECTION_RULE`. The lowest rank wins."""
    thickness_mm = series.thickness_mm or 0
    is_other_body_part = _OTHER_BODY_PART.search(series.description) and not _CHEST.search(series.description)
    return [
        (bool(_PROJECTION.search(f"{series.description} {series.image_type}")), "it is a projection"),
        (bool(is_other_body_part), "it is described as another body part"),
        (-min(series.slices * thickness_mm, _CHEST_LENGTH_MM), "it covers less than the chosen series"),
        (series.image_type.upper().startswith("DERIVED"), "it is derived, and the chosen series original"),
        (max(round(thickness_mm, 1), 1), "its slices are thicker than those of the chosen series"),
        (-series.slices, "it has fewer slices than the chosen series"),
    ]
