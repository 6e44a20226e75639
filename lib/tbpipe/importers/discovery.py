"""Find the scans and masks in a user's directories, and every name by which a table might refer to them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from tbpipe.errors import InputError
from tbpipe.importers.output_layout import LUNGS_FILE, decode_name, get_directory_name, is_output_file, is_overlay_file
from tbpipe.importers.walk import walk_directory
from tbpipe.io.formats import METAIMAGE_SUFFIXES, NIFTI_SUFFIXES, NRRD_SUFFIXES, strip_scan_suffix
from tbpipe.io.tables import raise_errors
from tbpipe.study.ids import format_names, list_id_keys, normalize_id

# dicom_series imports SimpleITK, which a run on NIfTI files does not need.
if TYPE_CHECKING:
    from tbpipe.io.dicom_series import Series

# These values are keys in saved JSON records, so their spelling is fixed.
FILE = "file name"
DIRECTORY = "folder name"
ACCESSION = "accession number"
UID = "UID"
PATIENT = "DICOM patient id"
NAME_KINDS = (FILE, ACCESSION, UID, DIRECTORY, PATIENT)
"""Ordered from most to least specific."""

_MASK_WORD = re.compile(r"(^|[_.\- ])((lung|lobe)s?[_\-]?)?(masks?|seg|segmentation|labels?)(?=$|[_.\- ])", re.I)
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.]?(0\d|1[0-2])[-_.]?([0-3]\d)(?!\d)")


class NoScansError(InputError):
    """A directory contains no scan."""


@dataclass(frozen=True, eq=False)
class DiscoveredScan:
    """A volume file, or a DICOM visit with its selected series."""

    scan: str
    """The scan id, unless the table uses another name."""
    image: Path
    names: Mapping[str, Sequence[str]]
    """The scan's names, keyed by name kind. They need not be unique among scans."""
    date: str = ""
    """YYYYMMDD"""
    patient: str = ""
    selected_series: Series | None = None
    visit: Sequence[tuple[Series, str]] = ()
    """Every series of the visit, with the reason why it was selected or rejected."""

    @property
    def exclusion_reason(self) -> str | None:
        if self.visit and not self.selected_series:
            return "no usable series: " + "; ".join(dict.fromkeys(reason for _, reason in self.visit))
        return None


def find_scans(
    directory: Path, mask_directory: Path | None, on_directory: Callable[[Path], object] | None = None
) -> tuple[list[DiscoveredScan], list[Path]]:
    """Return the scans under `directory`, and the files that were skipped because they are named like masks."""
    from tbpipe.io.dicom_series import find_series

    volume_paths = [path for path in _list_volume_files(directory) if not is_output_file(path)]
    if (
        mask_directory
        and mask_directory.resolve() != directory.resolve()
        and mask_directory.resolve().is_relative_to(directory.resolve())
    ):
        mask_subdirectory = directory / mask_directory.resolve().relative_to(directory.resolve())
        volume_paths = [path for path in volume_paths if not path.is_relative_to(mask_subdirectory)]
    dicom_scans = _make_scans_from_series(directory, find_series(directory, on_directory))
    mask_like_paths = {path for path in volume_paths if _is_named_like_mask(path.relative_to(directory))}
    if len(mask_like_paths) == len(volume_paths) and not dicom_scans:
        mask_like_paths = set()
    volume_scans = _make_scans_from_files(directory, [path for path in volume_paths if path not in mask_like_paths])
    if volume_scans:
        # In a mixed cohort, one column names some scans by file and others by directory.
        dicom_scans = [replace(scan, names={**scan.names, FILE: scan.names[DIRECTORY]}) for scan in dicom_scans]
    scans = volume_scans + dicom_scans
    if not scans:
        raise NoScansError(f"{directory} contains no NIfTI, NRRD, MetaImage or DICOM files. Unpack any archives first.")
    ids = deduplicate_names([scan.scan for scan in scans])
    return [replace(scan, scan=name) for scan, name in zip(scans, ids, strict=True)], sorted(mask_like_paths)


def make_file_scans(paths: Sequence[Path]) -> list[DiscoveredScan]:
    """Return one scan per absolute path in `paths`, named as `find_scans` would from their common parent."""
    return _make_scans_from_files(Path(os.path.commonpath([path.parent for path in paths])), paths) if paths else []


def find_masks(directory: Path, scans: Sequence[DiscoveredScan]) -> tuple[dict[DiscoveredScan, Path], list[Path]]:
    """Return each scan's mask, and the unmatched masks. Names match with or without an affix such as `_mask`."""
    images = {scan.image.resolve() for scan in scans}
    files = [
        path for path in _list_volume_files(directory) if path.resolve() not in images and not is_overlay_file(path)
    ]
    scans_by_output_path = {Path(get_directory_name(decode_name(scan.scan)), LUNGS_FILE): [scan] for scan in scans}
    indexes = [build_name_index(scans, kind) for kind in NAME_KINDS]
    masks: dict[DiscoveredScan, Path] = {}
    unmatched_paths = []
    errors = []
    for path in files:
        relative_path = path.relative_to(directory)
        matched_scans = scans_by_output_path.get(relative_path) or _match_mask_to_scans(relative_path, indexes)
        if not matched_scans:
            unmatched_paths.append(path)
        elif len(matched_scans) > 1:
            errors.append(
                f"{path} could be the mask of {format_names([scan.scan for scan in matched_scans])}. Name it after one."
            )
        elif masks.setdefault(matched_scans[0], path) != path:
            errors.append(
                f"{masks[matched_scans[0]]} and {path} are both masks of '{matched_scans[0].scan}'. Keep one there."
            )
    raise_errors(errors)
    if not masks:
        example = f"{PurePosixPath(scans[0].scan).name}.nii.gz"
        raise InputError(f"{directory} contains no mask that is named after a scan, such as {example}. Check --masks.")
    return masks, unmatched_paths


def build_name_index(scans: Sequence[DiscoveredScan], kind: str) -> dict[str, list[DiscoveredScan]]:
    """Map each normalized name of the given `kind` to the scans that have it."""
    index = defaultdict(list)
    for scan in scans:
        for key in {normalize_id(name) for name in scan.names.get(kind, ()) if name}:
            index[key].append(scan)
    return dict(index)


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Return `names` with a numeric suffix added to each duplicate, ignoring case."""
    reserved_keys = {name.casefold() for name in names}
    used_keys = set()
    unique_names = []
    for name in names:
        if name.casefold() in used_keys:
            name = next(
                candidate
                for number in range(2, len(names) + 2)
                if (candidate := f"{name}_{number}").casefold() not in reserved_keys
            )
            reserved_keys.add(name.casefold())
        used_keys.add(name.casefold())
        unique_names.append(name)
    return unique_names


def _list_volume_files(directory: Path) -> list[Path]:
    suffixes = NIFTI_SUFFIXES + NRRD_SUFFIXES + METAIMAGE_SUFFIXES
    return [
        parent / name
        for parent, names in walk_directory(directory)
        for name in names
        if name.lower().endswith(suffixes)
    ]


def _is_named_like_mask(relative_path: Path) -> bool:
    return bool(_MASK_WORD.search(strip_scan_suffix(relative_path.name))) or any(
        _MASK_WORD.search(part) and "mask" in part.lower() for part in relative_path.parts[:-1]
    )


def _match_mask_to_scans(
    relative_path: Path, indexes: Sequence[Mapping[str, list[DiscoveredScan]]]
) -> list[DiscoveredScan]:
    """Return the scans that a mask's path refers to: by its file name if that is unique, else by its directory."""
    stem = strip_scan_suffix(relative_path.name)
    base_name = _MASK_WORD.sub("", stem).strip("_.- ")
    ambiguous_scans: list[DiscoveredScan] = []
    for name in (relative_path.parent / stem, relative_path.parent / base_name, relative_path.parent):
        for index in indexes:
            matched_scans = next((index[key] for key in list_id_keys(name.as_posix()) if key in index), [])
            if len(matched_scans) == 1:
                return matched_scans
            ambiguous_scans = ambiguous_scans or matched_scans
        # Fall back to the directory only if the file name identifies no scan, as in P1/lungs.nii.gz.
        if name.name == base_name and any(map(str.isdigit, base_name)):
            break
    return ambiguous_scans


def _list_path_suffixes(parts: Sequence[str]) -> list[str]:
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _list_directory_names(parts: Sequence[str]) -> list[str]:
    return [name for end in range(1, len(parts) + 1) for name in _list_path_suffixes(parts[:end])]


def _make_scans_from_files(root: Path, paths: Sequence[Path]) -> list[DiscoveredScan]:
    stem_counts = Counter(normalize_id(path.name) for path in paths)
    file_counts = Counter(path.parent for path in paths)
    scans = []
    for path in paths:
        directories = path.relative_to(root).parts[:-1]
        stem = strip_scan_suffix(path.name)
        if stem_counts[normalize_id(path.name)] == 1:
            name = stem
        else:
            name = "/".join(directories if directories and file_counts[path.parent] == 1 else (*directories, stem))
        names = {FILE: _list_path_suffixes((*directories, stem)), DIRECTORY: _list_directory_names(directories)}
        dates = _DATE.findall(names[FILE][0])
        scans.append(DiscoveredScan(name, path, names, date="".join(dates[-1]) if dates else ""))
    return scans


def _make_scans_from_series(root: Path, all_series: Sequence[Series]) -> list[DiscoveredScan]:
    from tbpipe.io.dicom_series import select_series

    visits = defaultdict(list)
    for series in all_series:
        visits[series.patient, series.date, series.study_uid or series.directory].append(series)
    scans = []
    for visit in visits.values():
        selected, reasons = select_series(visit)
        main_series = selected or visit[0]
        paths = [series.directory.relative_to(root).parts or (root.resolve().name,) for series in (main_series, *visit)]
        names = {
            ACCESSION: [main_series.accession],
            UID: [main_series.study_uid, *(series.uid for series in visit)],
            DIRECTORY: [name for parts in paths for name in _list_directory_names(parts)],
            PATIENT: [main_series.patient],
        }
        name = (
            "_".join(filter(None, (main_series.patient, main_series.date)))
            if main_series.patient
            else "/".join(paths[0])
        )
        series_reasons = [(series, reasons[series.uid]) for series in visit]
        scans.append(
            DiscoveredScan(
                name, main_series.directory, names, main_series.date, main_series.patient, selected, series_reasons
            )
        )
    return scans
