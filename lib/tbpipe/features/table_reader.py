"""Reading a user's feature table: a column `scan`, and numeric columns."""

from collections.abc import Collection, Sequence
from pathlib import Path

from tbpipe.errors import InputError
from tbpipe.inputs import FeatureRow
from tbpipe.io.tables import Row, Table, normalize_column_name, raise_errors, read_table
from tbpipe.study.ids import format_names, format_zeros_hint, match_rows
from tbpipe.study.targets import Targets
from tbpipe.study.values import read_metadata

ID_COLUMN = "scan"


def read_feature_table(path: Path, scans: Sequence[str], targets: Targets) -> list[FeatureRow]:
    """Return the features of each of `scans`. Every one needs a row, and rows of other scans are ignored."""
    table = read_table(path, [ID_COLUMN])
    columns = _list_feature_columns(table)
    label_names = {normalize_column_name(name) for key, target in targets.items() for name in (key, target.column)}
    if leaked := [column for column in columns if normalize_column_name(column) in label_names]:
        raise InputError(f"{path}: {format_names(leaked)} holds labels, which a model must not see. Remove the column.")
    matches = match_rows(table, scans, ID_COLUMN)
    if missing := matches.scans_without_row:
        advice = format_zeros_hint((row[ID_COLUMN] for row in matches.rows_without_scan), missing)
        raise InputError(
            f"{path} has no row for {format_names(missing)}.{advice} "
            "Add the rows, with empty cells for unknown values, or exclude those scans."
        )
    return parse_feature_rows(table, [matches.rows[scan] for scan in scans], columns)


def _list_feature_columns(table: Table) -> list[str]:
    """Return all columns but the id. One without a header, such as the row index that pandas writes, is no feature."""
    columns = [column for column, title in zip(table.columns, table.header, strict=True) if title]
    columns.remove(ID_COLUMN)
    if not columns:
        raise InputError(f"{table.path} has no column besides '{ID_COLUMN}'. Add the features.")
    return columns


def parse_feature_rows(table: Table, rows: Sequence[Row], columns: Collection[str]) -> list[FeatureRow]:
    """Parse the cells of `rows` as numbers. Each column with text is reported once."""
    values: list[dict[str, float | str | None]] = [{} for _ in rows]
    errors = []
    for column in columns:
        column_values, column_errors = read_metadata(table, rows, {column: "numeric"})
        if column_errors:
            advice = " If the column is not a feature, remove it." if len(column_errors) > 1 else ""
            errors.append(column_errors[0] + advice)
        for row_values, cell in zip(values, column_values, strict=True):
            row_values |= cell
    raise_errors(errors)
    return list(values)
