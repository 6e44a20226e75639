"""Import the scans, masks and tables of an unpacked ImageCLEF 2019 download."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tbpipe.errors import InputError
from tbpipe.importers.cohort import ImportedCohort
from tbpipe.importers.walk import walk_directory
from tbpipe.io.formats import NIFTI_SUFFIXES, strip_scan_suffix
from tbpipe.io.tables import Row, Table, raise_errors, read_table
from tbpipe.study.config import MetadataKind
from tbpipe.study.ids import format_names, match_rows
from tbpipe.study.imageclef import GRADE_COLUMN, HIGH_OR_LOW_COLUMN, ID_COLUMN, METADATA, TARGETS
from tbpipe.study.targets import UNKNOWN, Target
from tbpipe.study.values import read_labels, read_metadata

METADATA_KINDS: dict[str, MetadataKind] = dict.fromkeys(METADATA, "numeric")
LABEL_COLUMNS = [target.column for target in TARGETS.values()]
_DOWNLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}_", re.IGNORECASE)
_SUBSET_PREFIXES = {"train": "TrainingSet", "test": "TestSet"}


def import_imageclef(directory: Path, test_labels_path: Path | None = None) -> ImportedCohort:
    files = [parent / name for parent, names in walk_directory(directory) for name in names]
    train_table_path = _find_table(directory, files, "TrainingSet")
    if train_table_path is None:
        raise InputError(
            f"{directory} contains no TrainingSet_metaData.csv. Give the directory into which the "
            "ImageCLEF 2019 files were unpacked; for other years and cohorts, use --scans and --labels."
        )
    rows, notes = _import_subset(directory, files, "train", train_table_path, None)
    if test_table_path := _find_table(directory, files, "TestSet"):
        test_rows, test_notes = _import_subset(directory, files, "test", test_table_path, test_labels_path)
        rows += test_rows
        notes += test_notes
    elif test_labels_path or _find_volumes(directory, files, "TestSet", masks=False):
        raise InputError(f"{directory} contains no TestSet_metaData.csv, which the test scans need. Put it there.")
    else:
        notes.append(f"{directory} contains no TestSet, so the study is cross-validated only.")
    return ImportedCohort(train_table_path, TARGETS, METADATA_KINDS, rows, notes)


def _import_subset(
    directory: Path, files: Sequence[Path], subset: str, table_path: Path, labels_path: Path | None
) -> tuple[list[Row], list[str]]:
    subset_prefix = _SUBSET_PREFIXES[subset]
    images, masks = (_find_volumes(directory, files, subset_prefix, masks) for masks in (False, True))
    if not images and subset == "train":
        raise InputError(
            f"{directory} contains no scans in a directory named {subset_prefix} or {subset_prefix}_1_of_2. "
            "Unpack the archives."
        )
    label_columns = LABEL_COLUMNS if subset == "train" else []
    table, rows_by_scan, notes = _read_rows(table_path, list(images), label_columns, METADATA_KINDS)
    label_rows: Mapping[str, Row] = {}
    if labels_path:
        _, label_rows, label_notes = _read_rows(labels_path, list(images), LABEL_COLUMNS, {})
        notes += label_notes
    if scans_without_mask := [scan for scan in images if scan not in masks]:
        notes.append(
            f"{len(scans_without_mask)} scans have no mask in {subset_prefix}_Masks and will be segmented: "
            f"{format_names(scans_without_mask)}."
        )
    rows = []
    for scan, image in images.items():
        cells = {"scan": scan, "image": str(image), "mask": str(masks.get(scan, "")), "set": subset}
        if scan in rows_by_scan:
            cells |= {column: rows_by_scan[scan][column] for column in (*METADATA, *label_columns)}
        elif subset == "train":
            cells |= {"set": "exclude", "reason": f"no row in {table.path.name}"}
        if scan in label_rows:
            cells |= {column: label_rows[scan][column] for column in LABEL_COLUMNS}
        rows.append(Row(rows_by_scan[scan].number if scan in rows_by_scan else 0, cells))
    return rows, notes


def _read_rows(
    path: Path, scans: Sequence[str], label_columns: Sequence[str], kinds: Mapping[str, MetadataKind]
) -> tuple[Table, dict[str, Row], list[str]]:
    table = read_table(path, [ID_COLUMN, *kinds, *label_columns], [HIGH_OR_LOW_COLUMN])
    matches = match_rows(table, scans, ID_COLUMN)
    rows = list(matches.rows.values())
    raise_errors(read_metadata(table, rows, kinds)[1] + (_validate_labels(table, rows) if label_columns else []))
    notes = []
    if scans_without_row := matches.scans_without_row:
        notes.append(f"{len(scans_without_row)} scans have no row in {path}: {format_names(scans_without_row)}.")
    if unmatched_ids := [row[ID_COLUMN] for row in matches.rows_without_scan]:
        notes.append(
            f"{len(unmatched_ids)} rows of {path} have no scan and were left out: {format_names(unmatched_ids)}."
        )
    return table, matches.rows, notes


def _validate_labels(table: Table, rows: Sequence[Row]) -> list[str]:
    labels, errors = read_labels(table, rows, {**TARGETS, "high": Target(column=HIGH_OR_LOW_COLUMN)})
    is_high = TARGETS["severity"].membership[:, 0]
    return errors + [
        f"{table.format_location(row, HIGH_OR_LOW_COLUMN)}: '{row[HIGH_OR_LOW_COLUMN]}' contradicts the grade "
        f"{row[GRADE_COLUMN]} in '{GRADE_COLUMN}', where 1 to 3 are HIGH. Correct one of them."
        for row, label in zip(rows, labels, strict=True)
        if UNKNOWN not in (label["severity"], label["high"]) and is_high[label["severity"]] != label["high"]
    ]


def _strip_download_prefix(name: str) -> str:
    return _DOWNLOAD_PREFIX.sub("", name)


def _find_table(directory: Path, files: Sequence[Path], subset_prefix: str) -> Path | None:
    table_paths = [
        file
        for file in files
        if re.fullmatch(rf"{subset_prefix}_metaData\.(csv|tsv|xlsx)", _strip_download_prefix(file.name), re.I)
    ]
    if len(table_paths) > 1:
        raise InputError(
            f"{directory} contains several tables for {subset_prefix}: "
            f"{format_names(list(map(str, table_paths)))}. Keep one there."
        )
    return table_paths[0] if table_paths else None


def _find_volumes(directory: Path, files: Sequence[Path], subset_prefix: str, masks: bool) -> dict[str, Path]:
    """Return the paths of one subset's scans, or of its masks if `masks` is True, keyed by scan id."""
    paths_by_scan = defaultdict(list)
    for file in files:
        directories = [_strip_download_prefix(name).lower() for name in file.relative_to(directory).parts[:-1]]
        is_in_subset = any(name.startswith(subset_prefix.lower()) for name in directories)
        if (
            file.name.lower().endswith(NIFTI_SUFFIXES)
            and is_in_subset
            and masks == any("mask" in directory_name for directory_name in directories)
        ):
            paths_by_scan[strip_scan_suffix(_strip_download_prefix(file.name))].append(file)
    raise_errors(
        [
            f"{paths[0]} and {paths[1]} are both for the scan '{scan}'. Move one out of {directory}."
            for scan, paths in paths_by_scan.items()
            if len(paths) > 1
        ]
    )
    return {scan: paths_by_scan[scan][0] for scan in sorted(paths_by_scan)}
