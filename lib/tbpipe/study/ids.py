"""Match the ids in a user's table to scans."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from tbpipe.errors import InputError
from tbpipe.io.formats import strip_scan_suffix
from tbpipe.io.tables import Row, Table, raise_errors


@dataclass(frozen=True)
class Matches:
    rows: dict[str, Row]
    """The matched rows, keyed by scan id."""
    scans_without_row: list[str]
    rows_without_scan: list[Row]


def normalize_id(name: str) -> str:
    """Normalize the case, Unicode form, path separators and suffix of an id. `007` and `7` remain distinct."""
    return strip_scan_suffix(unicodedata.normalize("NFC", name).strip().replace("\\", "/").rstrip("/")).casefold()


def list_id_keys(path: str) -> list[str]:
    """List the keys by which a table may refer to `path`, longest first: `a/b/c.nii` gives a/b/c, b/c and c."""
    parts = normalize_id(path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def find_id_column(table: Table, scans: Iterable[str]) -> str:
    """Return the column that matches the most ids in `scans`."""
    known_keys = {normalize_id(scan) for scan in scans}
    keys_by_column = {
        column: [_find_longest_key(row[column], known_keys) for row in table.rows] for column in table.columns
    }
    best_column = max(keys_by_column, key=lambda column: (len(set(keys_by_column[column]) - {None}), column == "scan"))
    if not any(keys_by_column[best_column]):
        raise InputError(
            f"{table.path}: no column contains the scans' ids, such as {format_names(sorted(known_keys), 2)}. Add one."
        )
    match_count = len(set(keys_by_column[best_column]) - {None})
    tied_columns = [
        column
        for column, keys in keys_by_column.items()
        if len(set(keys) - {None}) == match_count and keys != keys_by_column[best_column]
    ]
    if tied_columns and best_column != "scan":
        raise InputError(
            f"{table.path}: '{best_column}' and '{tied_columns[0]}' could each be the id column. "
            "Name the correct one 'scan'."
        )
    return best_column


def match_rows(table: Table, scans: Sequence[str], column: str | None = None) -> Matches:
    """Match each scan to a row by id, ignoring case, parent directories and the file suffix."""
    column = column or find_id_column(table, scans)
    scans_by_key = defaultdict(list)
    for scan in scans:
        scans_by_key[normalize_id(scan)].append(scan)
    rows: dict[str, Row] = {}
    unmatched_rows = []
    errors = []
    for row in table.rows:
        candidates = scans_by_key.get(_find_longest_key(row[column], scans_by_key.keys()) or "", [])
        candidates = [scan for scan in candidates if scan == strip_scan_suffix(row[column])] or candidates
        if not candidates:
            unmatched_rows.append(row)
        elif len(candidates) > 1:
            location = table.format_location(row, column)
            errors.append(f"{location}: '{row[column]}' could be {format_names(candidates)}. Use the exact id.")
        elif (first_row := rows.setdefault(candidates[0], row)).cells != row.cells:
            errors.append(
                f"{table.path}: rows {first_row.number} and {row.number} are both for '{candidates[0]}'. Keep one."
            )
    raise_errors(errors)
    return Matches(rows, [scan for scan in scans if scan not in rows], unmatched_rows)


def format_zeros_hint(cells: Iterable[str], names: Iterable[str]) -> str:
    """Return a hint if a cell differs from a name only by leading or decimal zeros, else an empty string.

    Spreadsheet programs introduce such differences when they convert ids to numbers.
    """
    names_by_number = {name.lstrip("0"): name for name in names if name.isdecimal()}
    for cell in cells:
        name = names_by_number.get(re.sub(r"[.,]0+$", "", cell).lstrip("0"))
        if cell and name and name != cell:
            return f" '{cell}' does not match '{name}': if they are the same scan, correct the table's ids."
    return ""


def format_names(names: Sequence[str], limit: int = 5) -> str:
    overflow = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(f"'{name}'" for name in names[:limit]) + overflow


def _find_longest_key(cell: str, known_keys: Container[str]) -> str | None:
    return next((key for key in list_id_keys(cell) if key and key in known_keys), None)
