"""Build the report's tables. The cells are formatted from the rows of the CSV files, so the two cannot disagree."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from tbpipe.reporting.blocks import Cell, Table
from tbpipe.reporting.bootstrap import Estimate, Interval
from tbpipe.reporting.leaderboard import serialize_interval

Row = Mapping[str, Any]
EMPTY_CELL = Cell("\N{EN DASH}")
UNRELIABLE_MARKER = "*"
"""The suffix of an unreliable interval."""


def format_score(value: float, signed: bool = False, decimals: int = 3) -> str:
    """Format `value` with a typographic minus sign, and NaN as a dash."""
    if math.isnan(value):
        return EMPTY_CELL.text
    return f"{value:{'+' if signed else 'z'}.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def format_bounds(interval: Interval, signed: bool = False) -> str:
    """Format the lower and upper bound of `interval` for a table cell."""
    if math.isnan(interval.low):
        return ""
    separator = " to " if signed or interval.low < 0 else "\N{EN DASH}"
    # Rounding must not hide whether the interval of a difference excludes zero.
    decimals = 3 if signed and 0 < min(abs(interval.low), abs(interval.high)) < 0.005 else 2
    return separator.join(format_score(value, signed, decimals) for value in (interval.low, interval.high))


def format_estimate(estimate: Estimate, signed: bool = False) -> str:
    """Format `estimate` for a sentence. The bounds keep three decimals, since a conclusion may depend on the third."""
    low, high = (format_score(value, signed) for value in (estimate.interval.low, estimate.interval.high))
    suffix = "" if estimate.reliable else UNRELIABLE_MARKER
    return f"{format_score(estimate.value, signed)} (95% CI {low} to {high}{suffix})"


def serialize_estimate(name: str, estimate: Estimate) -> dict[str, object]:
    """Return the result of `serialize_interval` with the additional key "reliable"."""
    return {**serialize_interval(name, estimate.interval), "reliable": estimate.reliable and estimate.is_defined}


def make_interval_cell(row: Row, name: str, shade: float = 0, strong: bool = False, signed: bool = False) -> Cell:
    """Make a cell from the columns NAME, NAME_low and NAME_high of `row`."""
    interval = Interval(row[name], row[f"{name}_low"], row[f"{name}_high"])
    if math.isnan(interval.value):
        return EMPTY_CELL
    detail = format_bounds(interval, signed) + ("" if row.get("reliable", True) else UNRELIABLE_MARKER)
    return Cell(format_score(interval.value, signed), detail, shade, strong)


def make_auc_cell(row: Row, name: str = "auc", strong: bool = False) -> Cell:
    return make_interval_cell(row, name, shade=max(2 * row[name] - 1, 0), strong=strong)


def make_difference_cell(row: Row, name: str = "difference") -> Cell:
    """Make a cell that is shaded only if its interval is reliable and excludes zero."""
    sign = int(row[f"{name}_low"] > 0) - int(row[f"{name}_high"] < 0)
    return make_interval_cell(row, name, shade=0.6 * sign * row["reliable"], signed=True)


def make_pivot_table(
    name: str,
    caption: str,
    data: pd.DataFrame,
    index_column: str,
    make_cell: Callable[[Row], Cell] = make_auc_cell,
    visible_data: pd.DataFrame | None = None,
    targets: Sequence[str] = (),
) -> Table:
    """Make a table with one row per value of `index_column` and one column per target.

    The CSV file gets all of `data`. The page shows `visible_data` instead, if it is given.
    """
    records: Sequence[Any] = (data if visible_data is None else visible_data).to_dict("records")
    cells = {(record[index_column], record["target"]): make_cell(record) for record in records}
    row_labels = dict.fromkeys(label for label, _ in cells)
    targets = targets or list(dict.fromkeys(target for _, target in cells))
    rows = [[Cell(label), *(cells.get((label, target), EMPTY_CELL) for target in targets)] for label in row_labels]
    return Table(name, caption, [Cell(index_column), *map(Cell, targets)], rows, data)


def make_plain_table(name: str, caption: str, data: pd.DataFrame) -> Table:
    """Make a table with the same rows and columns as `data`."""

    def make_cell(value: Any) -> Cell:
        return EMPTY_CELL if pd.isna(value) else Cell(f"{value:.2f}" if isinstance(value, float) else str(value))

    rows = [list(map(make_cell, row)) for row in data.itertuples(index=False)]
    return Table(name, caption, [Cell(str(column)) for column in data.columns], rows, data)
