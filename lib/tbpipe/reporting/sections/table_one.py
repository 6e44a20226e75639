"""A paper's Table 1: the metadata and labels of the training and test sets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Literal

import numpy as np
import pandas as pd

from tbpipe.reporting.blocks import Cell, Table
from tbpipe.reporting.characteristics import (
    MIN_CELL_PATIENTS,
    MIN_SET_PATIENTS,
    compute_quartiles,
    count_categories,
    count_patients,
    list_common_categories,
)
from tbpipe.reporting.comparison import CohortScan, StudyRecord
from tbpipe.reporting.formatting import get_set_title
from tbpipe.reporting.tables import EMPTY_CELL
from tbpipe.study.sample import MetadataValue
from tbpipe.study.targets import UNKNOWN, Targets

OTHER_CATEGORY = "(other)"
SUPPRESSED_MARKER = "\N{DAGGER}"

type Sets = Mapping[str, Sequence[CohortScan]]


@dataclass(frozen=True)
class Variable:
    name: str
    values: Mapping[str, MetadataValue]
    """By scan id."""
    categories: Sequence[str] = ()
    """The classes of a target, which the config names and which are therefore never merged."""
    positive: str | None = None
    """The only category that is shown, for a yes/no variable."""


@dataclass(frozen=True)
class Statistic:
    """One cell of the table, and one row of its CSV file."""

    variable: str
    statistic: Literal["total", "median", "count", "missing"]
    category: str | None
    set: str
    count: int | None = None
    percent: float | None = None
    median: float | None = None
    q1: float | None = None
    q3: float | None = None
    suppressed: bool = False


def build_table_one(study: StudyRecord, targets: Targets) -> Table:
    sets = {name: scans for name in ("train", "test") if (scans := [s for s in study.cohort if s.set == name])}
    statistics = [Statistic("Scans", "total", None, name, len(scans)) for name, scans in sets.items()]
    for name, scans in sets.items():
        statistics.append(Statistic("Patients", "total", None, name, len({scan.patient for scan in scans})))
    rows = [[Cell(group[0].variable), *map(_make_cell, group)] for group in _group_by_row(statistics)]
    for variable in _list_variables([scan for scans in sets.values() for scan in scans], study, targets):
        summary = [*_summarize_values(variable, sets), *_count_missing_values(variable, sets)]
        statistics += summary
        rows += _make_variable_rows(variable, summary)
    caption = "Table 1. Metadata and labels by set. Counts are of scans, and percentages of the scans with a value."
    if any(statistic.category == OTHER_CATEGORY for statistic in statistics):
        caption += f" {OTHER_CATEGORY} merges the categories of fewer than {MIN_CELL_PATIENTS} patients."
    if any(statistic.suppressed for statistic in statistics):
        caption += (
            f" {SUPPRESSED_MARKER} Suppressed: a count of fewer than {MIN_CELL_PATIENTS} patients, a count that would "
            f"reveal one, a summary of fewer than {MIN_SET_PATIENTS} patients, or quartiles that one patient dominates."
        )
    data = pd.DataFrame(map(asdict, statistics)).astype({"count": "Int64"})
    return Table("table-1", caption, [Cell("characteristic"), *(Cell(get_set_title(s)) for s in sets)], rows, data)


def _list_variables(scans: Sequence[CohortScan], study: StudyRecord, targets: Targets) -> Iterator[Variable]:
    columns = dict.fromkeys(column for scan in scans for column in scan.metadata)
    for column in columns:
        values = {scan.scan: scan.metadata.get(column) for scan in scans}
        if set() < set(values.values()) - {None} <= {0, 1}:
            answers = {scan: None if value is None else "yes" if value else "no" for scan, value in values.items()}
            yield Variable(column, answers, ("no", "yes"), positive="yes")
        else:
            yield Variable(column, values)
    if "site" not in columns and any(scan.site for scan in scans):
        yield Variable("Site", {scan.scan: scan.site or None for scan in scans})
    yield Variable("Slice thickness (mm)", {scan.scan: study.metrics[scan.scan].spacing_mm[2] for scan in scans})
    for index, (name, target) in enumerate(targets.items()):
        classes = ("no", "yes") if target.classes == ("0", "1") and target.kind == "binary" else target.classes
        labels = {s.scan: None if s.classes[index] == UNKNOWN else classes[s.classes[index]] for s in scans}
        yield Variable(f"{name} (label)", labels, classes, positive=classes[1] if target.kind == "binary" else None)


def _summarize_values(variable: Variable, sets: Sets) -> Iterator[Statistic]:
    observations = {
        name: [(scan.patient, value) for scan in scans if (value := variable.values[scan.scan]) is not None]
        for name, scans in sets.items()
    }
    if not variable.categories and not any(isinstance(value, str) for value in variable.values.values()):
        for name, pairs in observations.items():
            quartiles = compute_quartiles([(patient, float(value)) for patient, value in pairs])
            q1, median, q3 = quartiles or (None, None, None)
            is_suppressed = bool(pairs) and not quartiles
            yield Statistic(variable.name, "median", None, name, None, None, median, q1, q3, is_suppressed)
        return
    texts = {name: [(patient, str(value)) for patient, value in pairs] for name, pairs in observations.items()}
    summarized = [pairs for pairs in texts.values() if count_patients(pairs) >= MIN_SET_PATIENTS]
    categories = list(variable.categories or list_common_categories(summarized))
    merged = {
        name: [(patient, text if text in categories else OTHER_CATEGORY) for patient, text in pairs]
        for name, pairs in texts.items()
    }
    if any(text not in categories for pairs in merged.values() for _, text in pairs):
        categories.append(OTHER_CATEGORY)
    counts = {name: count_categories(pairs, categories) for name, pairs in merged.items()}
    for category in [variable.positive] if variable.positive else categories:
        for name in sets:
            count = counts[name][category]
            percent = None if count is None else round(100 * count / len(merged[name]), 2)
            is_suppressed = bool(merged[name]) and count is None
            yield Statistic(variable.name, "count", category, name, count, percent, suppressed=is_suppressed)


def _count_missing_values(variable: Variable, sets: Sets) -> Iterator[Statistic]:
    for name, scans in sets.items():
        yield Statistic(variable.name, "missing", None, name, sum(variable.values[s.scan] is None for s in scans))


def _group_by_row(statistics: Sequence[Statistic]) -> list[list[Statistic]]:
    return [list(group) for _, group in groupby(statistics, lambda s: (s.variable, s.statistic, s.category))]


def _make_variable_rows(variable: Variable, statistics: Sequence[Statistic]) -> Iterator[list[Cell]]:
    *value_rows, missing_row = _group_by_row(statistics)
    first_row = value_rows[0]
    if first_row[0].statistic == "median":
        yield [Cell(f"{variable.name}, median (IQR)"), *map(_make_cell, first_row)]
    elif variable.positive:
        suffix = "" if variable.positive == "yes" else f": {variable.positive}"
        yield [Cell(f"{variable.name}{suffix}, n (%)"), *map(_make_cell, first_row)]
    else:
        yield [Cell(f"{variable.name}, n (%)"), *(Cell("") for _ in first_row)]
        yield from ([Cell(f"\N{EM SPACE}{row[0].category}"), *map(_make_cell, row)] for row in value_rows)
    if any(statistic.count for statistic in missing_row):
        yield [Cell("\N{EM SPACE}missing, n"), *map(_make_cell, missing_row)]


def _make_cell(statistic: Statistic) -> Cell:
    if statistic.suppressed:
        return Cell(SUPPRESSED_MARKER)
    if quartiles := [value for value in (statistic.q1, statistic.median, statistic.q3) if value is not None]:
        decimals = max(len(np.format_float_positional(value).partition(".")[2]) for value in quartiles)
        q1, median, q3 = (f"{value:z.{decimals}f}".replace("-", "\N{MINUS SIGN}") for value in quartiles)
        separator = " to " if quartiles[0] < 0 else "\N{EN DASH}"
        return Cell(f"{median} ({q1}{separator}{q3})")
    if statistic.count is None:
        return EMPTY_CELL
    return Cell(f"{statistic.count:,}" + ("" if statistic.percent is None else f" ({statistic.percent:.0f}%)"))
