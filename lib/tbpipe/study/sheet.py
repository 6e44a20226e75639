"""Parse and validate the sample sheet, one row per scan. No image is opened, since every Snakemake start reads it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tbpipe.errors import InputError
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.io.tables import Row, Table, raise_errors, read_table
from tbpipe.study.config import Config
from tbpipe.study.folds import MIN_FOLD_COUNT
from tbpipe.study.leakage import find_metadata_leaks
from tbpipe.study.sample import Sample, compute_stable_hash
from tbpipe.study.values import MISSING_VALUES, normalize_value, parse_number, read_labels, read_metadata

RESERVED_COLUMNS = (
    "scan",
    "image",
    "series",
    "mask",
    "patient",
    "site",
    "set",
    "fold",
    "reason",
    "orientation",
    "hu_offset",
)
SERIES_PATH = Path("config/series.csv")
SET_ALIASES: dict[str, Literal["train", "test", "exclude"]] = {
    "": "train",
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "exclude": "exclude",
    "excluded": "exclude",
}


@dataclass(frozen=True)
class Sheet:
    """A parsed sample sheet and its validation errors."""

    table: Table
    samples: list[Sample]
    """One sample per row of `table`."""
    errors: list[str]
    fold_errors: list[str]
    """Listed separately, because reassigning the folds resolves them."""


def read_samples(study_directory: Path, config: Config) -> list[Sample]:
    """Return all samples in order, including excluded ones. Raise one `InputError` that lists every error."""
    sheet = load_sheet(study_directory, config)
    raise_errors(sheet.errors + sheet.fold_errors)
    return sheet.samples


def load_sheet(study_directory: Path, config: Config) -> Sheet:
    """Read and parse the study's sample sheet. Errors in its rows are returned, not raised."""
    configured_columns = [
        *(target.column for target in config.targets.values()),
        *config.metadata,
        *config.report.subgroups,
    ]
    sheet = parse_sheet(
        read_table(study_directory / config.samples, ["scan", "image", *configured_columns], RESERVED_COLUMNS), config
    )
    if "series" in sheet.table.columns and (study_directory / SERIES_PATH).exists():
        return replace(
            sheet,
            samples=_resolve_series_directories(
                sheet.samples, read_table(study_directory / SERIES_PATH, ["scan", "series", "image"])
            ),
        )
    return sheet


def parse_sheet(table: Table, config: Config) -> Sheet:
    samples, errors = _parse_rows(table, config)
    errors += _check_duplicate_ids(table) + _check_patient_overlap(table, samples)
    errors += [f"{table.path}: {message}" for message in find_metadata_leaks(config, samples)]
    samples, fold_errors = _resolve_folds(table, samples, config.fold_count)
    return Sheet(table, samples, errors, fold_errors)


def get_reading_settings(config: Config, sample: Sample) -> ReadingSettings:
    """Return `config.reading` with the overrides from the `orientation` and `hu_offset` cells of `sample`."""
    overrides: dict[str, object] = {}
    if orientation := sample.cells.get("orientation"):
        overrides["orientation"] = orientation
    if offset := sample.cells.get("hu_offset"):
        try:
            overrides["hu_offset"] = parse_number(offset, ",")
        except ValueError as error:
            raise InputError(f"hu_offset: {error}") from None
    return ReadingSettings.parse(config.reading.model_dump() | overrides, "") if overrides else config.reading


def _resolve_series_directories(samples: Sequence[Sample], series_table: Table) -> list[Sample]:
    """Point `image` at the directory of each sample's series, so that users need to edit only the `series` cell."""
    directories_by_series = defaultdict(list)
    for row in series_table.rows:
        directories_by_series[row["scan"], row["series"]].append(row.get_path("image"))
    listed_directories = {row.get_path("image") for row in series_table.rows}
    resolved_samples = []
    for sample in samples:
        directories = directories_by_series.get((sample.scan, sample.series or ""), [])
        # An image that `tbpipe init` did not list was set by the user, and is kept.
        is_stale = directories and sample.image in listed_directories and sample.image not in directories
        resolved_samples.append(replace(sample, image=directories[0]) if is_stale else sample)
    return resolved_samples


def _parse_rows(table: Table, config: Config) -> tuple[list[Sample], list[str]]:
    rows = table.rows
    # Excluding a row must suppress all of its errors.
    included_rows = [row for row in rows if SET_ALIASES.get(row["set"].casefold()) != "exclude"]
    errors = (
        read_labels(table, included_rows, config.targets)[1] + read_metadata(table, included_rows, config.metadata)[1]
    )
    labels = read_labels(table, rows, config.targets)[0]
    metadata = read_metadata(table, rows, config.metadata)[0]
    normalize_patient = _make_case_normalizer()
    normalize_site = _make_case_normalizer()
    samples = []
    for row, row_labels, row_metadata in zip(rows, labels, metadata, strict=True):
        sample = Sample(
            scan=row["scan"],
            image=row.get_path("image"),
            series=row["series"] or None,
            mask=row.get_path("mask") if row["mask"] else None,
            patient=normalize_patient(row["patient"]) or row["scan"],
            site=normalize_site(row["site"]) or None,
            set=SET_ALIASES.get(row["set"].casefold(), "exclude"),
            fold=None,
            labels=row_labels,
            metadata=row_metadata,
            cells=row.cells,
        )
        samples.append(sample)
        errors += _validate_row(table, row, sample, config)
    return samples, errors


def _make_case_normalizer() -> Callable[[str], str]:
    """Return a function that maps each name to the first spelling that it was called with, ignoring case.

    `p01` and `P01` are one patient; treating them as two would put a person on both sides of a split.
    """
    spellings: dict[str, str] = {}
    return lambda name: spellings.setdefault(name.casefold(), name)


def _validate_row(table: Table, row: Row, sample: Sample, config: Config) -> Iterable[str]:
    if not sample.scan:
        yield f"{table.format_location(row, 'scan')} is empty. Give the scan an id, or remove the row."
    if row["set"].casefold() not in SET_ALIASES:
        yield f"{table.format_location(row, 'set')}: '{row['set']}' is not a set. Write train, test or exclude."
    if sample.set == "exclude":
        return
    if not row["image"]:
        location = table.format_location(row, "image")
        yield f"{location} is empty. Give the scan's file or DICOM directory, or remove the row."
    try:
        get_reading_settings(config, sample)
    except InputError as error:
        yield f"{table.path}, row {row.number}: {error}"


def _check_duplicate_ids(table: Table) -> list[str]:
    rows_by_scan = defaultdict(list)
    for row in table.rows:
        rows_by_scan[row["scan"]].append(row)
    return [
        f"{table.path}, {_format_row_numbers(rows)}: the scan id '{scan}' is used more than once. "
        "Rename or remove the duplicates."
        for scan, rows in rows_by_scan.items()
        if scan and len(rows) > 1
    ]


def _check_patient_overlap(table: Table, samples: Sequence[Sample]) -> list[str]:
    rows_by_patient: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row, sample in zip(table.rows, samples, strict=True):
        rows_by_patient[sample.patient][sample.set].append(row)
    return [
        f"{table.path}: patient '{patient}' is in both train ({_format_row_numbers(rows_by_set['train'])}) and "
        f"test ({_format_row_numbers(rows_by_set['test'])}). Put all of a patient's scans in one set, or exclude some."
        for patient, rows_by_set in rows_by_patient.items()
        if rows_by_set["train"] and rows_by_set["test"]
    ]


def _resolve_folds(table: Table, samples: Sequence[Sample], default_fold_count: int) -> tuple[list[Sample], list[str]]:
    """Fill in blank folds and keep the others: use the patient's existing fold, else a hash of the patient id."""
    errors = []
    explicit_folds: dict[str, dict[int, Row]] = defaultdict(dict)
    excluded_folds = {}
    for row, sample in zip(table.rows, samples, strict=True):
        text = normalize_value(row["fold"])
        if text.isdecimal() and sample.set == "exclude":
            excluded_folds[sample.patient] = int(text)
        elif sample.set != "train" or text in MISSING_VALUES:
            continue
        elif text.isdecimal() and int(text) < max(len(samples), default_fold_count):
            explicit_folds[sample.patient].setdefault(int(text), row)
        else:
            location = table.format_location(row, "fold")
            errors.append(f"{location}: '{row['fold']}' is not a fold. Number folds from 0, or empty the cell.")
    errors += [
        f"{table.path}, {_format_row_numbers(rows.values())}: "
        f"patient '{patient}' is in folds {' and '.join(map(str, rows))}. "
        "Give all of a patient's scans one fold, or run `tbpipe folds`."
        for patient, rows in explicit_folds.items()
        if len(rows) > 1
    ]
    fold_count = 1 + max((fold for folds in explicit_folds.values() for fold in folds), default=0)
    fold_count = fold_count if fold_count >= MIN_FOLD_COUNT else default_fold_count
    fold_by_patient = {patient: fold for patient, fold in excluded_folds.items() if fold < fold_count}
    fold_by_patient |= {patient: min(folds) for patient, folds in explicit_folds.items()}
    resolved_samples = [
        replace(sample, fold=fold_by_patient.get(sample.patient, compute_stable_hash(sample.patient) % fold_count))
        if sample.set == "train"
        else sample
        for sample in samples
    ]
    return resolved_samples, errors + _check_fold_coverage(
        table, {sample.fold for sample in resolved_samples if sample.fold is not None}
    )


def _check_fold_coverage(table: Table, folds: set[int]) -> list[str]:
    if not folds:
        return [f"{table.path} has no training scans. Write `train` in the `set` column of some rows."]
    if len(folds) < MIN_FOLD_COUNT:
        return [
            f"{table.path}: at least {MIN_FOLD_COUNT} folds are needed, but the training scans are in {len(folds)}. "
            "Run `tbpipe folds`."
        ]
    if empty_folds := sorted(set(range(max(folds))) - folds):
        return [
            f"{table.path}: no training scan is in fold {', '.join(map(str, empty_folds))}. "
            "Number the folds from 0 without gaps, or run `tbpipe folds`."
        ]
    return []


def _format_row_numbers(rows: Iterable[Row]) -> str:
    numbers = [str(row.number) for row in rows]
    return f"row{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
