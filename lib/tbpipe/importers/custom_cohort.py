"""Import a custom cohort from a directory of scans and a label table."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tbpipe.errors import InputError
from tbpipe.importers.cohort import ImportedCohort
from tbpipe.importers.columns import infer_metadata_kind, infer_side, infer_target, make_target_name
from tbpipe.importers.discovery import DiscoveredScan, deduplicate_names, find_masks, find_scans
from tbpipe.importers.join import Join, join_rows
from tbpipe.importers.options import ImportOptions
from tbpipe.io.dicom_series import SELECTION_RULE
from tbpipe.io.tables import Row, Table, normalize_column_name, raise_errors, read_table
from tbpipe.study.config import MetadataKind
from tbpipe.study.ids import format_names, format_zeros_hint
from tbpipe.study.sheet import RESERVED_COLUMNS
from tbpipe.study.targets import Target
from tbpipe.study.values import BOOLEAN_VALUES, normalize_value, read_labels, read_metadata


@dataclass(frozen=True)
class _ImportContext:
    options: ImportOptions
    scans: Sequence[DiscoveredScan]
    masks: Mapping[DiscoveredScan, Path]
    join: Join
    column_names: Mapping[str, str]
    """Maps each retained column of the table to its name in the sample sheet."""


def import_custom_cohort(
    options: ImportOptions, on_directory: Callable[[Path], object] | None = None
) -> ImportedCohort:
    """Find the scans, masks and labels that `options` names. `on_directory` is called for each directory searched."""
    table, options = _read_label_table(options)
    scans, mask_like_paths = find_scans(options.scans, options.masks, on_directory)
    masks, unmatched_masks = find_masks(options.masks, scans) if options.masks else ({}, mask_like_paths)
    value_columns = {*options.targets, *options.metadata}
    id_columns = [options.id] if options.id else [column for column in table.columns if column not in value_columns]
    join = join_rows(table, scans, id_columns, options.date)
    targets, kinds = _infer_columns(table, [row for row, _ in join.pairs], options)
    context = _ImportContext(options, scans, masks, join, _map_column_names(table, join, options))

    scan_ids = dict(zip(scans, deduplicate_names([join.get_scan_id(scan) for scan in scans]), strict=True))
    rows = [_make_sheet_row(context, scan, scan_ids[scan]) for scan in scans]
    if options.test and not any(row["set"] == "test" for row in rows):
        column, value = options.test
        values = format_names(sorted({row[column] for row, _ in join.pairs}))
        raise InputError(f"{table.path}: no scan has '{value}' in the column '{column}', only {values}. Check --test.")
    target_names = deduplicate_names(
        [make_target_name(_append_cut(context.column_names[t.column], t, options)) for t in targets]
    )
    return ImportedCohort(
        source=table.path,
        targets={
            name: target.model_copy(
                update={
                    "column": context.column_names[target.column],
                    "finding": target.finding and _append_cut(target.finding, target, options),
                }
            )
            for name, target in zip(target_names, targets, strict=True)
        },
        metadata={context.column_names[column]: kind for column, kind in kinds.items()},
        rows=rows,
        notes=[
            *_generate_join_notes(context),
            *_generate_image_notes(context, unmatched_masks),
            *_generate_column_notes(context, targets),
        ],
        series=[row for scan in scans for row in _make_series_rows(scan, scan_ids[scan])],
    )


def _read_label_table(options: ImportOptions) -> tuple[Table, ImportOptions]:
    """Return the table with `options.unknown` values cleared, and `options` with the table's column spellings."""
    raw_table = read_table(options.labels, options.columns)
    options = options.rename_columns({normalize_column_name(name): name for name in raw_table.header})
    table = read_table(options.labels, options.columns)
    unknown_values = {normalize_value(value) for value in options.unknown}
    value_columns = [*options.targets, *options.metadata]
    rows = [
        Row(
            row.number,
            {**row.cells, **{column: "" for column in value_columns if normalize_value(row[column]) in unknown_values}},
        )
        for row in table.rows
    ]
    return replace(table, rows=tuple(rows)), options


def _infer_columns(
    table: Table, rows: Sequence[Row], options: ImportOptions
) -> tuple[list[Target], dict[str, MetadataKind]]:
    targets: list[Target] = []
    errors = []
    for column, cuts in options.targets.items():
        try:
            inferred = [infer_target(table, rows, column, cut, column in options.multiclass) for cut in cuts]
            targets += dict.fromkeys(map(infer_side, inferred))
        except InputError as error:
            errors.append(str(error))
    kinds = {column: kind or infer_metadata_kind(rows, column) for column, kind in options.metadata.items()}
    errors += read_labels(table, rows, {target.column: target for target in targets})[1]
    if metadata_errors := read_metadata(table, rows, kinds)[1]:
        hint = "For a value that means 'missing', give --unknown VALUE; for categories, --metadata COL=categorical."
        errors += [*metadata_errors[:30], hint]
    raise_errors(errors)
    return targets, kinds


def _append_cut(name: str, target: Target, options: ImportOptions) -> str:
    """Append the positive values to `name` if the target's column has several cuts."""
    return "_".join([name, *target.positive]) if len(set(options.targets[target.column])) > 1 else name


def _map_column_names(table: Table, join: Join, options: ImportOptions) -> dict[str, str]:
    """Map table columns to sample sheet columns. A name is changed only if it conflicts with a reserved column."""
    reserved_names = {normalize_column_name(name): name for name in RESERVED_COLUMNS}
    source_columns = {"scan": join.column, "patient": options.patient, "site": options.site}
    names = {}
    for column, header_cell in zip(table.columns, table.header, strict=True):
        name = reserved_names.get(normalize_column_name(column))
        if name is not None:
            names[column] = name if source_columns.get(name) == column else f"table_{column}"
        elif header_cell or any(row[column] for row in table.rows):
            names[column] = column
    return dict(zip(names, deduplicate_names(list(names.values())), strict=True))


def _make_sheet_row(context: _ImportContext, scan: DiscoveredScan, scan_id: str) -> Row:
    options = context.options
    row = context.join.rows.get(scan)
    reason = scan.exclusion_reason or ("" if row else f"no row in {options.labels.name}")
    row = row or Row(0, {})
    is_test = options.test is not None and _is_same_value(row[options.test[0]], options.test[1])
    cells = {sheet_column: row[table_column] for table_column, sheet_column in context.column_names.items()} | {
        "scan": scan_id,
        "image": str(scan.image),
        "series": scan.selected_series.uid if scan.selected_series else "",
        "mask": str(context.masks.get(scan, "")),
        "patient": row[options.patient or ""] or scan.patient,
        "site": row[options.site or ""],
        "set": "exclude" if reason else "test" if is_test else "train",
        "reason": reason,
    }
    return Row(row.number, cells)


def _is_same_value(cell: str, value: str) -> bool:
    return len({BOOLEAN_VALUES.get(normalize_value(text), normalize_value(text)) for text in (cell, value)}) == 1


def _make_series_rows(scan: DiscoveredScan, scan_id: str) -> Iterator[dict[str, object]]:
    for series, reason in scan.visit:
        yield {
            "scan": scan_id,
            "chosen": "yes" if series is scan.selected_series else "no",
            "reason": reason,
            "series": series.uid,
            "image": str(series.directory),
            **{
                field: getattr(series, field)
                for field in (
                    "patient",
                    "date",
                    "accession",
                    "description",
                    "modality",
                    "slices",
                    "thickness_mm",
                    "kernel",
                )
            },
        }


def _generate_join_notes(context: _ImportContext) -> Iterator[str]:
    join = context.join
    labels_path = context.options.labels
    yield f"Rows were matched to scans with {join.description}."
    unmatched_scans = [scan for scan in context.scans if scan not in join.rows]
    if unmatched_scans:
        scan_names = format_names([scan.scan for scan in unmatched_scans])
        yield f"{len(unmatched_scans)} scans have no row in {labels_path} and are excluded: {scan_names}."
    if unmatched_rows := join.unmatched_rows:
        cells = [row[join.column] for row in unmatched_rows]
        row_names = [
            f"{row[join.column]} {row[join.date_column or '']}".strip() or f"row {row.number}" for row in unmatched_rows
        ]
        hint = format_zeros_hint(cells, [name for scan in unmatched_scans for name in scan.names.get(join.kind, ())])
        yield (
            f"{len(unmatched_rows)} rows of {labels_path} have no scan and were left out: "
            f"{format_names(row_names)}.{hint}"
        )
    matched_row_numbers = {row.number for row, _ in join.pairs}
    if short_rows := [f"row {row.number}" for row in join.table.short_rows if row.number in matched_row_numbers]:
        yield (
            f"{labels_path} has fewer cells than columns in {format_names(short_rows)}. "
            "The missing cells were read as empty."
        )
    names_by_patient = defaultdict(set)
    for row, scan in join.pairs:
        if scan.patient and row[context.options.patient or ""]:
            names_by_patient[scan.patient].add(row[context.options.patient or ""].casefold())
    if split_patients := [patient for patient, names in names_by_patient.items() if len(names) > 1]:
        yield f"--patient splits the DICOM patients {format_names(split_patients)} into several people. Verify that."


def _generate_image_notes(context: _ImportContext, unmatched_masks: Sequence[Path]) -> Iterator[str]:
    if any(len(scan.visit) > 1 for scan in context.scans):
        yield (
            f"{SELECTION_RULE} config/series.csv lists them all; "
            "to override a choice, change `series` in config/samples.csv."
        )
    if unusable_scans := [scan.scan for scan in context.scans if scan.exclusion_reason]:
        yield f"{len(unusable_scans)} visits have no usable series and are excluded: {format_names(unusable_scans)}."
    unmatched_text = format_names([str(path) for path in unmatched_masks], 3)
    if context.options.masks is None:
        if unmatched_text:
            yield (
                f"{len(unmatched_masks)} files are named like masks and were left out; "
                f"--masks would use them: {unmatched_text}."
            )
        return
    if unmatched_text:
        yield f"{len(unmatched_masks)} masks belong to no scan: {unmatched_text}."
    if scans_without_mask := [scan.scan for scan in context.scans if scan not in context.masks]:
        yield f"{len(scans_without_mask)} scans have no mask and will be segmented: {format_names(scans_without_mask)}."


def _generate_column_notes(context: _ImportContext, targets: Sequence[Target]) -> Iterator[str]:
    for table_column, sheet_column in context.column_names.items():
        if (
            normalize_column_name(table_column) != normalize_column_name(sheet_column)
            and table_column != context.join.column
        ):
            option = {"patient": "--patient", "site": "--site", "set": "--test"}.get(
                normalize_column_name(table_column)
            )
            is_unused = option and table_column != (context.options.test or ("",))[0]
            yield f"The column '{table_column}' is kept as '{sheet_column}'" + (
                f"; only {option} would give it a meaning." if is_unused else "."
            )
    for target in targets:
        if target.kind == "multiclass" and target.column not in context.options.multiclass:
            yield (
                f"'{target.column}' was read as {len(target.classes)} unordered classes. If they are grades, "
                f"name the positive ones instead: --targets '{target.column}=GRADE,GRADE'."
            )
