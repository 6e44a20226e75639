"""Read and write CSV, TSV and xlsx tables, keeping every cell as text."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tbpipe.errors import InputError
from tbpipe.io.files import write_atomically
from tbpipe.io.grids import Grid, escape_formula, read_grids, rewrite_grid, unescape_formula
from tbpipe.settings import describe_unknown

if TYPE_CHECKING:
    import pandas as pd

MAX_HEADER_ROW = 50
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))


@dataclass(frozen=True)
class Row:
    number: int
    """The row number as in a spreadsheet: one-based, counting title and header rows."""
    cells: Mapping[str, str]
    raw_cells: Mapping[str, str] = field(default_factory=dict)
    """The non-ASCII cells, without Unicode normalization."""

    def __getitem__(self, column: str) -> str:
        """Return the text of the cell, or an empty string if the table has no such column."""
        return self.cells.get(column, "")

    def get_path(self, column: str) -> Path:
        """Return the cell as a path. Unlike ids, paths are not normalized: file systems distinguish NFC from NFD."""
        return Path(self.raw_cells.get(column, self[column]))


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    grid: Grid
    header_index: int

    @property
    def path(self) -> Path:
        return self.grid.path

    @property
    def header(self) -> list[str]:
        """The column names as spelled in the file."""
        return [" ".join(_normalize_cell(cell).split()) for cell in self.grid.cells[self.header_index]]

    @property
    def short_rows(self) -> list[Row]:
        """The rows that end before the last named column. Their missing cells are read as empty."""
        width = max(column_number for column_number, name in enumerate(self.header, start=1) if name)
        return [row for row in self.rows if len(self.grid.cells[row.number - 1]) < width]

    def format_location(self, row: Row, column: str) -> str:
        return f"{self.path}, row {row.number}, column '{column}'"


def normalize_column_name(name: str) -> str:
    """Case-fold `name` and remove its whitespace and underscores."""
    return re.sub(r"[\s_]+", "", _normalize_cell(name)).casefold()


def read_table(path: Path, required: Iterable[str] = (), optional: Iterable[str] = ()) -> Table:
    """Read a CSV, TSV or xlsx file. All cells are strings, stripped of surrounding whitespace.

    The `required` and `optional` columns identify the header row, the delimiter and the sheet. They are matched by
    `normalize_column_name`, and the result uses the spelling given here.
    """
    required = list(required)
    optional = list(optional)
    names_by_key = {normalize_column_name(name): name for name in (*required, *optional)}
    grid, header_index = _find_header(
        read_grids(path), set(names_by_key), {normalize_column_name(name) for name in required}
    )
    if grid.parse_error:
        raise InputError(f"{path}, {grid.parse_error}")
    columns = _resolve_column_names(grid, header_index, names_by_key)
    missing_columns = [
        name for name in dict.fromkeys(required) if names_by_key[normalize_column_name(name)] not in columns
    ]
    raise_errors([f"{path}: {describe_unknown('column', name, columns)}" for name in missing_columns])
    rows = _read_rows(grid, header_index, columns)
    # One column may be requested in two spellings, such as `site` and the metadata column `Site`.
    if aliases := {name: names_by_key[normalize_column_name(name)] for name in required if name not in columns}:
        rows = tuple(
            replace(row, cells={**row.cells, **{alias: row[column] for alias, column in aliases.items()}})
            for row in rows
        )
    return Table(columns, rows, grid, header_index)


def write_table(
    path: Path, rows: Iterable[Mapping[str, object]] | pd.DataFrame, columns: Sequence[str] | None = None
) -> None:
    """Write a CSV file atomically. None and NaN become empty cells; a data frame's index is omitted."""
    records: Any = rows
    if hasattr(records, "columns"):
        columns = columns or list(records.columns)
        # Column by column, so that float32 keeps its short decimal form.
        lines = list(zip(*(records[name].array for name in columns), strict=True))
    else:
        records = list(records)
        columns = columns or list(dict.fromkeys(name for record in records for name in record))
        lines = [tuple(record.get(name) for name in columns) for record in records]
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(_format_value, line) for line in (columns, *lines))


def update_table(table: Table, changes: Mapping[int, Mapping[str, str]]) -> None:
    """Write `changes`, keyed by row number and column, to the file of `table`. New columns are appended."""
    names = list(dict.fromkeys([*table.columns, *(name for cells in changes.values() for name in cells)]))
    header_cells = {(table.header_index, names.index(name)): name for name in names[len(table.columns) :]}
    cells = {
        (row_number - 1, names.index(name)): text for row_number, row in changes.items() for name, text in row.items()
    }
    rewrite_grid(table.grid, header_cells | cells)


def raise_errors(messages: Sequence[str], limit: int = 40) -> None:
    """Raise one `InputError` that lists the first `limit` of `messages`. Do nothing if there are none."""
    if messages:
        overflow = [f"... and {len(messages) - limit} more."] if len(messages) > limit else []
        raise InputError("\n".join([*messages[:limit], *overflow]))


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return escape_formula(value)
    return "" if str(value) in ("None", "nan", "<NA>", "NaT") else escape_formula(str(value))


def _normalize_cell(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE_CHARACTERS).replace("\xa0", " ")
    return unescape_formula(text.strip())


def _find_header(grids: Sequence[Grid], expected_keys: set[str], required_keys: set[str]) -> tuple[Grid, int]:
    """Return the grid and row index that match the most required, then expected, keys.

    Ties go to the widest row, and then to the first.
    """
    candidates = []
    for grid in grids:
        keys_by_row = [{normalize_column_name(cell) for cell in row} - {""} for row in grid.cells[:MAX_HEADER_ROW]]
        scores = [(len(row & required_keys), len(row & expected_keys), len(row)) for row in keys_by_row]
        if any(keys_by_row):
            candidates.append((max(scores), grid, scores.index(max(scores))))
    if not candidates:
        parse_errors = [grid.parse_error for grid in grids if grid.parse_error]
        raise InputError(
            f"{grids[0].path}, {parse_errors[0]}" if parse_errors else f"{grids[0].path} is empty. Check the path."
        )
    score, grid, index = max(candidates, key=lambda candidate: candidate[0])
    sheet_names = [
        f"'{other_grid.sheet}'"
        for other_score, other_grid, _ in candidates
        if other_grid.sheet and other_score[0] == len(required_keys)
    ]
    if len(sheet_names) > 1 and score[0] == len(required_keys):
        raise InputError(
            f"{grid.path}: the sheets {' and '.join(sheet_names)} could each be the table. "
            "Put all rows on one sheet, or save the right sheet as CSV."
        )
    return grid, index


def _resolve_column_names(grid: Grid, header_index: int, names_by_key: Mapping[str, str]) -> tuple[str, ...]:
    names: list[str] = []
    for column_number, cell in enumerate(grid.cells[header_index], start=1):
        name = names_by_key.get(normalize_column_name(cell), " ".join(_normalize_cell(cell).split()))
        if name in names and name in names_by_key.values():
            raise InputError(
                f"{grid.path}, row {header_index + 1}: columns {names.index(name) + 1} and {column_number} "
                f"are both named '{name}'. Rename or remove one."
            )
        names.append(f"{name} (column {column_number})".strip() if not name or name in names else name)
    return tuple(names)


def _read_rows(grid: Grid, header_index: int, columns: Sequence[str]) -> tuple[Row, ...]:
    header = [_normalize_cell(cell) for cell in grid.cells[header_index]]
    errors = [
        f"{grid.path}, row {row + 1}, column '{columns[column]}': the formula was saved without its result. "
        "Open the workbook in a spreadsheet program and save it again."
        for row, column in sorted(grid.uncomputed_cells)
        if row > header_index
    ]
    rows = []
    for row_index in range(header_index + 1, len(grid.cells)):
        raw_row = _get_unmerged_row(grid, row_index)
        cells = [_normalize_cell(cell) for cell in raw_row]
        is_comment = bool(cells) and cells[0].startswith("# ")
        # Concatenated tables repeat their header.
        if not any(cells) or is_comment or cells == header:
            continue
        if any(cells[len(columns) :]):
            errors.append(
                f"{grid.path}, row {row_index + 1} has {len(cells)} cells, but the header has {len(columns)}. "
                f"Put quotes around any value that contains a '{grid.delimiter}'."
            )
        raw_cells = {
            name: unescape_formula(cell.strip())
            for name, cell in zip(columns, raw_row, strict=False)
            if not cell.isascii()
        }
        rows.append(Row(row_index + 1, dict(zip(columns, cells + [""] * len(columns), strict=False)), raw_cells))
    raise_errors(errors)
    return tuple(rows)


def _get_unmerged_row(grid: Grid, row_index: int) -> list[str]:
    if not grid.merged_cells:
        return grid.cells[row_index]
    cell_indices = (
        grid.merged_cells.get((row_index, column), (row_index, column)) for column in range(len(grid.cells[row_index]))
    )
    return [grid.cells[row][column] for row, column in cell_indices]
