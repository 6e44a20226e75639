"""The blocks on one probability column's calibration and net benefit, for the section on each target."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tbpipe.reporting import figures
from tbpipe.reporting.blocks import Cell, Figure, Table
from tbpipe.reporting.calibration import PROBABILITY_MARGIN, fit_calibration
from tbpipe.reporting.comparison import Comparison
from tbpipe.reporting.formatting import get_set_title, make_file_stem
from tbpipe.reporting.leaderboard import serialize_interval
from tbpipe.reporting.net_benefit import compute_decision_curves
from tbpipe.reporting.tables import EMPTY_CELL, Row, make_interval_cell

MAX_DECISION_CURVES = 3
"""The number of methods whose decision curve is plotted, besides the baseline."""


def build_calibration_table(comparison: Comparison, column: str) -> Table:
    """Make a table with a row for each method that predicts `column`, with the sets side by side."""
    methods = _list_methods(comparison, column)
    records = {method: list(_compute_calibration_rows(comparison, method, column)) for method in methods}
    data = pd.DataFrame([row for rows in records.values() for row in rows])
    header = [Cell(name, get_set_title(e.name)) for e in comparison.evaluations for name in ("slope", "intercept")]
    rows = [[Cell(method), *(cell for row in records[method] for cell in _make_cells(row))] for method in methods]
    caption = (
        f"{column}: calibration slope (ideally 1; lower if the probabilities are too extreme) and intercept "
        "(ideally 0; negative if they are too high), with 95% intervals."
    )
    if data.clipped.any():
        caption += f" Probabilities within {PROBABILITY_MARGIN:f} of 0 or 1 were clipped; the file has their counts."
    return Table(f"calibration-{make_file_stem(column)}", caption, [Cell("method"), *header], rows, data)


def build_decision_curves(comparison: Comparison, column: str) -> Figure | None:
    """Plot the decision curves of `column` for each set with both classes. Return None if there is no such set."""
    evaluations = [e for e in comparison.evaluations if np.isin([0, 1], e.binary_labels[column]).all()]
    if not evaluations:
        return None
    data = pd.concat([compute_decision_curves(evaluation, column) for evaluation in evaluations], ignore_index=True)
    methods = _list_methods(comparison, column)
    featured_first = sorted(methods, key=lambda method: method != comparison.select_featured_method(column))
    shown = [m for rank, m in enumerate(featured_first) if rank < MAX_DECISION_CURVES or m == comparison.baseline]
    caption = (
        f"{column}: decision curves. A method is useful at the thresholds where it lies above both treating all and "
        f"treating none. The band is the pointwise 95% interval of {shown[0]}."
    )
    if len(shown) < len(methods):
        caption += " The CSV file has every method."
    files = figures.plot_decision_curves(comparison, data, shown)
    return Figure(f"decision-curves-{make_file_stem(column)}", caption, files, data)


def _list_methods(comparison: Comparison, column: str) -> Sequence[str]:
    return [method for method in comparison.methods if comparison.evaluations[0].has_predictions(method, column)]


def _compute_calibration_rows(comparison: Comparison, method: str, column: str) -> Iterator[dict[str, Any]]:
    for evaluation in comparison.evaluations:
        probabilities = evaluation.predictions[method].probabilities[column]
        y_true = evaluation.binary_labels[column]
        fit = fit_calibration(probabilities, y_true, evaluation.patient_indices, evaluation.folds)
        yield {
            "method": method,
            "target": column,
            "set": evaluation.name,
            **serialize_interval("slope", fit.slope),
            **serialize_interval("intercept", fit.intercept),
            "not_estimable": fit.failure,
            "clipped": fit.clipped_count,
            "reliable": evaluation.compute_auc(method, column).reliable,
        }


def _make_cells(row: Row) -> list[Cell]:
    slope = Cell(EMPTY_CELL.text, row["not_estimable"]) if row["not_estimable"] else make_interval_cell(row, "slope")
    return [slope, make_interval_cell(row, "intercept", signed=True)]
