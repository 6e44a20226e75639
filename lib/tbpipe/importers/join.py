"""Match scans to label table rows by file or directory name, accession number, or patient and date."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tbpipe.errors import InputError
from tbpipe.importers.dates import parse_date
from tbpipe.importers.discovery import DIRECTORY, FILE, NAME_KINDS, PATIENT, DiscoveredScan, build_name_index
from tbpipe.io.tables import Row, Table, raise_errors
from tbpipe.study.ids import format_names, format_zeros_hint, list_id_keys, normalize_id


@dataclass(frozen=True)
class Join:
    """A candidate join: `column` contains names of one `kind`, and `date_column`, if set, distinguishes visits."""

    table: Table
    column: str
    kind: str
    candidates: Sequence[Sequence[DiscoveredScan]]
    """For each row, the scans that it matches."""
    date_column: str | None = None

    @cached_property
    def pairs(self) -> list[tuple[Row, DiscoveredScan]]:
        return [
            (row, row_candidates[0])
            for row, row_candidates in zip(self.table.rows, self.candidates, strict=True)
            if len(row_candidates) == 1
        ]

    @cached_property
    def rows(self) -> dict[DiscoveredScan, Row]:
        return {scan: row for row, scan in reversed(self.pairs)}

    @property
    def unmatched_rows(self) -> list[Row]:
        return [row for row, row_candidates in zip(self.table.rows, self.candidates, strict=True) if not row_candidates]

    @property
    def description(self) -> str:
        date_text = f" and '{self.date_column}' as the date" if self.date_column else ""
        kind = "directory name" if self.kind == DIRECTORY else self.kind
        return f"'{self.column}' as the {kind}{date_text}"

    def get_scan_id(self, scan: DiscoveredScan) -> str:
        """Return the table's name for `scan`, so that results can be joined to the table, or else `scan.scan`."""
        keeps_file_name = self.kind == FILE and not scan.visit and "/" not in scan.scan
        if scan not in self.rows or self.date_column or keeps_file_name:
            return scan.scan
        spellings = {normalize_id(name): name for name in scan.names[self.kind]}
        key = next(key for key in list_id_keys(self.rows[scan][self.column]) if key in spellings)
        return spellings[key]


def join_rows(table: Table, scans: Sequence[DiscoveredScan], columns: Sequence[str], date_column: str | None) -> Join:
    """Return the join on one of `columns` that matches the most scans. Raise `InputError` if it is ambiguous."""
    joins = sorted(_generate_joins(table, scans, columns, date_column), key=_get_sort_key, reverse=True)
    if not joins or not any(joins[0].candidates):
        cells = [row[column] for column in columns for row in table.rows]
        names = [name for scan in scans for names in scan.names.values() for name in names]
        column_text = f"the column '{columns[0]}' names none" if len(columns) == 1 else "no column names any"
        date_text = f" on the dates in '{date_column}'" if date_column else ""
        raise InputError(
            f"{table.path}: {column_text} of the scans{date_text}, "
            f"which are {format_names([scan.scan for scan in scans], 3)}. "
            "Give --id a column of file or directory names, accession numbers or DICOM patient ids."
            + format_zeros_hint(cells, names)
        )
    best = joins[0]
    for alternative in joins[1:]:
        conflicting_scans = [
            scan for scan, row in alternative.rows.items() if best.rows.get(scan, row).cells != row.cells
        ]
        if conflicting_scans and 2 * len(alternative.rows) >= len(best.rows) and _can_conflict(best, alternative):
            conflict = conflicting_scans[0]
            raise InputError(
                f"{table.path}: the scan '{conflict.scan}' gets row {best.rows[conflict].number} with "
                f"{best.description}, but row {alternative.rows[conflict].number} with {alternative.description}. "
                "Choose an unambiguous column with --id."
            )
    raise_errors(list(_find_ambiguities(best)))
    return best


def _get_sort_key(join: Join) -> tuple[int, int, int]:
    return len(join.rows), sum(map(bool, join.candidates)), -NAME_KINDS.index(join.kind)


def _can_conflict(best: Join, alternative: Join) -> bool:
    """Return False if both joins use one column and `best` matches file names, which take precedence."""
    return alternative.column != best.column or best.kind != FILE


def _generate_joins(
    table: Table, scans: Sequence[DiscoveredScan], columns: Sequence[str], date_column: str | None
) -> Iterator[Join]:
    for kind in NAME_KINDS:
        index = build_name_index(scans, kind)
        for column in columns if index else ():
            join = Join(table, column, kind, [_find_candidates(row[column], kind, index) for row in table.rows])
            if any(join.candidates):
                yield _refine_by_date(join, date_column) if kind in (DIRECTORY, PATIENT) else join


def _find_candidates(cell: str, kind: str, index: Mapping[str, list[DiscoveredScan]]) -> list[DiscoveredScan]:
    keys = list_id_keys(cell) if kind in (FILE, DIRECTORY) else [normalize_id(cell)]
    for key in keys:
        # A common suffix is not a match: the cell P1/ct must not match a scan stored as P2/ct.
        if key in index and (key == keys[0] or all(_is_full_name(key, scan, kind) for scan in index[key])):
            return index[key]
    return []


def _is_full_name(key: str, scan: DiscoveredScan, kind: str) -> bool:
    """Return whether `key` is the scan id or a complete path relative to the scan directory."""
    return key == normalize_id(scan.scan) or not any(
        normalize_id(name).endswith(f"/{key}") for name in scan.names[kind]
    )


def _refine_by_date(join: Join, date_column: str | None) -> Join:
    """Filter `join` by `date_column`, or if that is None, by a column whose dates match at least half the rows."""
    columns = [date_column] if date_column else [column for column in join.table.columns if column != join.column]
    dated_join = max((_filter_by_date(join, column) for column in columns), key=_get_sort_key, default=join)
    return (
        dated_join
        if date_column or 2 * sum(map(bool, dated_join.candidates)) >= sum(map(bool, join.candidates))
        else join
    )


def _filter_by_date(join: Join, column: str) -> Join:
    interpretations = [
        [
            [scan for scan in row_candidates if scan.date == parse_date(row[column], day_first)]
            for row, row_candidates in zip(join.table.rows, join.candidates, strict=True)
        ]
        for day_first in (True, False)
    ]
    # The scan dates decide between day-first and month-first. On a tie, both are kept.
    match_counts = [sum(map(bool, interpretation)) for interpretation in interpretations]
    best_interpretations = [
        interpretation
        for interpretation, match_count in zip(interpretations, match_counts, strict=True)
        if match_count == max(match_counts)
    ]
    candidates = [
        list(dict.fromkeys(scan for row_candidates in row for scan in row_candidates))
        for row in zip(*best_interpretations, strict=True)
    ]
    return replace(join, candidates=candidates, date_column=column)


def _find_ambiguities(join: Join) -> Iterator[str]:
    table = join.table
    for row, row_candidates in zip(table.rows, join.candidates, strict=True):
        if len(row_candidates) > 1:
            remedy = (
                "Give each scan a row with its file name, accession number or date, and name that with --id or --date."
            )
            if join.date_column and len({scan.date for scan in row_candidates}) > 1:
                remedy = f"Write the date '{row[join.date_column]}' as YYYY-MM-DD."
            names = format_names([scan.scan for scan in row_candidates])
            location = table.format_location(row, join.column)
            yield f"{location}: '{row[join.column]}' could be any of the scans {names}. {remedy}"
    for row, scan in join.pairs:
        if (first_row := join.rows[scan]).cells != row.cells:
            yield f"{table.path}: rows {first_row.number} and {row.number} are both for '{scan.scan}'. Keep one."
