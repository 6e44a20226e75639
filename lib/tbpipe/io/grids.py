"""Read and rewrite the cells of a CSV, TSV or xlsx file as text, without interpreting its header."""

import csv
import datetime
import io
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tbpipe.errors import InputError
from tbpipe.io.files import write_atomically

DELIMITERS = ",;\t|"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_FORMULA = re.compile(r"'*[=+\-@\t\r].", re.DOTALL)
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")

CellIndex = tuple[int, int]
"""The zero-based row and column index of a cell."""


@dataclass(frozen=True)
class Grid:
    """One parse of a file: a text file split at one delimiter, or one sheet of a workbook."""

    path: Path
    cells: list[list[str]]
    delimiter: str | None = None
    sheet: str | None = None
    uncomputed_cells: frozenset[CellIndex] = frozenset()
    """Formulas that were saved without their result."""
    merged_cells: Mapping[CellIndex, CellIndex] = field(default_factory=dict)
    """Maps each cell of a merged range to the top-left cell, which holds the value."""
    parse_error: str | None = None
    """The error that stopped parsing before the end of the file, if any."""


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet program would evaluate it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def read_grids(path: Path) -> list[Grid]:
    """Return one grid per sheet of a workbook, or per candidate delimiter of a text file."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: {path.suffix} files cannot be read. Save the table as .xlsx or as CSV.")
    try:
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _read_worksheets(path)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the table as 'CSV UTF-8' or as .xlsx.") from None
    return [
        _parse_delimited_text(path, text, delimiter)
        for delimiter in [candidate for candidate in DELIMITERS if candidate in text] or ","
    ]


def rewrite_grid(grid: Grid, changes: Mapping[CellIndex, str]) -> None:
    """Write `changes` to the file of `grid`, preserving its title, notes, blank rows, delimiter and line endings."""
    if grid.delimiter is None:
        _rewrite_worksheet(grid, changes)
        return
    cells = [list(row) for row in grid.cells]
    width = 1 + max((column for _, column in changes), default=0)
    for row in cells[min((row for row, _ in changes), default=len(cells)) :]:
        row.extend([""] * (width - len(row)) if row else [])
    for (row_index, column), text in changes.items():
        cells[row_index][column] = escape_formula(text)
    original_bytes = grid.path.read_bytes()
    buffer = io.StringIO()
    buffer.write("\ufeff" if original_bytes.startswith("\ufeff".encode()) else "")
    csv.writer(
        buffer, delimiter=grid.delimiter, lineterminator="\r\n" if b"\r\n" in original_bytes else "\n"
    ).writerows(cells)
    with _replace_file(grid.path) as temporary_path:
        temporary_path.write_text(buffer.getvalue(), encoding="utf-8", newline="")


@contextmanager
def _replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path`, preserving a symlink and the file permissions."""
    try:
        with write_atomically(path.resolve()) as temporary_path:
            yield temporary_path
            shutil.copymode(path, temporary_path)
    except OSError as error:
        raise InputError(f"{path} cannot be rewritten: {error.strerror}. Close it, and check its directory.") from None


def _parse_delimited_text(path: Path, text: str, delimiter: str) -> Grid:
    cells: list[list[str]] = []
    # Without strict=True, an unclosed quote would silently consume all later rows.
    try:
        for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True):
            cells.append(row)
    except csv.Error as error:
        parse_error = (
            f"row {len(cells) + 1}: a quote is misplaced ({error}). Close it, or double it inside quoted text."
        )
        return Grid(path, cells, delimiter, parse_error=parse_error)
    return Grid(path, cells, delimiter)


def _read_worksheets(path: Path) -> list[Grid]:
    value_workbook = _open_workbook(path, data_only=True)
    formula_workbook = _open_workbook(path, data_only=False)
    grids = []
    for sheet in value_workbook.worksheets:
        rows = list(sheet.iter_rows(min_row=1, min_col=1))
        uncomputed_cells = frozenset(
            (cell.row - 1, cell.column - 1)
            for row in rows
            for cell in row
            # A formula whose result is an empty string is saved with the type "str".
            if cell.value is None and cell.data_type != "str"
            if formula_workbook[sheet.title].cell(cell.row, cell.column).data_type == "f"
        )
        merged_cells = {
            (row - 1, column - 1): (cell_range.min_row - 1, cell_range.min_col - 1)
            for cell_range in sheet.merged_cells.ranges
            for row, column in cell_range.cells
        }
        cells = [[_format_cell(cell.value, cell.number_format) for cell in row] for row in rows]
        grids.append(Grid(path, cells, sheet=sheet.title, uncomputed_cells=uncomputed_cells, merged_cells=merged_cells))
    return grids


def _open_workbook(path: Path, data_only: bool) -> Any:
    import openpyxl  # Imported lazily: it takes 0.2 s, and only workbooks need it.

    try:
        return openpyxl.load_workbook(path, data_only=data_only)
    except zipfile.BadZipFile, KeyError, ValueError, SyntaxError:
        raise InputError(f"{path} is corrupt, encrypted or not a workbook. Save it again as .xlsx.") from None


def _format_cell(value: object, number_format: str) -> str:
    """Format `value` as a spreadsheet program displays it."""
    if value is None:
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        # An id shown as 007 is often the number 7 with the format 000.
        return str(int(value)).zfill(len(number_format) if re.fullmatch("0+", number_format) else 0)
    return str(value)


def _rewrite_worksheet(grid: Grid, changes: Mapping[CellIndex, str]) -> None:
    workbook = _open_workbook(grid.path, data_only=False)
    if grid.merged_cells or any(
        cell.data_type == "f" for sheet in workbook.worksheets for row in sheet for cell in row
    ):
        raise InputError(
            f"{grid.path} has formulas or merged cells, which rewriting it would corrupt. "
            "Save it as CSV and name that file under `samples` in the config."
        )
    for (row, column), text in changes.items():
        workbook[grid.sheet].cell(row + 1, column + 1).value = escape_formula(text)
    with _replace_file(grid.path) as temporary_path:
        workbook.save(temporary_path)
