"""Each target in detail: curves, rates, calibration, net benefit, confusion, selections, and misclassified scans."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tbpipe.reporting import figures
from tbpipe.reporting.blocks import Block, Cell, Figure, Gallery, Group, Section, Table, Text, Thumbnail
from tbpipe.reporting.comparison import Comparison
from tbpipe.reporting.evaluation import Evaluation
from tbpipe.reporting.formatting import format_count, get_set_title, make_file_stem
from tbpipe.reporting.leaderboard import get_interval_columns
from tbpipe.reporting.sections.clinical_use import build_calibration_table, build_decision_curves
from tbpipe.reporting.tables import (
    UNRELIABLE_MARKER,
    Row,
    format_bounds,
    format_score,
    make_interval_cell,
    make_plain_table,
)
from tbpipe.study.targets import UNKNOWN, Target, get_target_columns

RATES = {"sensitivity": "sensitivity", "specificity": "specificity", "ppv": "PPV", "npv": "NPV", "accuracy": "accuracy"}
MAX_ERRORS_PER_TYPE = 3


def build_targets_section(comparison: Comparison, board: pd.DataFrame) -> Section:
    board = board.sort_values("method", key=lambda names: names.map(comparison.methods.index), kind="stable")
    blocks = [block for name in comparison.targets for block in _build_target_blocks(comparison, board, name)]
    return Section("targets", "Each target", blocks)


def _build_target_blocks(comparison: Comparison, board: pd.DataFrame, name: str) -> Iterator[Block]:
    target = comparison.targets[name]
    method = comparison.select_featured_method(name)
    yield Text(name, "heading")
    if not method:
        yield Text("No method predicts this target.")
        return
    yield Text(_describe_target(comparison, name, target), "note")
    for column in get_target_columns(name, target):
        if any(evaluation.rank_methods(column) for evaluation in comparison.evaluations):
            caption = (
                f"{column}: ROC curves, and the calibration of the first {figures.MAX_CALIBRATION_CURVES} methods "
                f"in groups of equal size. The thick line is {method}."
            )
            yield Figure(
                f"curves-{make_file_stem(column)}", caption, figures.plot_roc_and_calibration(comparison, column)
            )
        caption = f"{column}: at thresholds chosen without the scored labels, with 95% intervals."
        yield _make_table_by_set(
            f"rates-{make_file_stem(column)}", caption, board[board.target == column], RATES, with_brier=True
        )
        yield build_calibration_table(comparison, column)
        if decision_curves := build_decision_curves(comparison, column):
            yield decision_curves
    yield from _build_agreement_blocks(comparison, board, name, method)
    if comparison.study and (rows := list(_list_selections(comparison, get_target_columns(name, target)))):
        caption = "Selected for the saved model. Cross-validation chose anew in every fold, without that fold's labels."
        table = make_plain_table(
            f"selected-{make_file_stem(name)}", caption, pd.DataFrame(rows, columns=["method", "target", "selected"])
        )
        yield Group([table], f"What the sweeps and the ensemble selected for {name}")
    if not comparison.anonymous:
        yield from filter(
            None,
            (
                _make_misclassification_gallery(comparison, evaluation, name, method)
                for evaluation in comparison.evaluations
            ),
        )


def _describe_target(comparison: Comparison, name: str, target: Target) -> str:
    sentences = []
    if target.kind != "multiclass":
        sentences.append(f"Positive: {', '.join(target.positive or target.classes[1:])}.")
    for evaluation in comparison.evaluations:
        known = format_count(int(np.sum(evaluation.classes[name] != UNKNOWN)), "labelled scan")
        positives = (
            f", {np.sum(evaluation.binary_labels[name] == 1):,} positive" if name in evaluation.binary_labels else ""
        )
        scorable = "" if evaluation.is_scorable(name) else ", which is too few of one class for an AUC"
        sentences.append(f"{get_set_title(evaluation.name)}: {known}{positives}{scorable}.")
    return " ".join(sentences)


def _make_table_by_set(
    name: str, caption: str, board: pd.DataFrame, measures: dict[str, str], with_brier: bool = False
) -> Table:
    """Make a table with a row for each method, with the sets side by side."""
    singles = {"brier": "Brier"} if with_brier else {}
    columns = [
        "method",
        "target",
        "set",
        *get_interval_columns(*measures),
        *singles,
        *["threshold"] * with_brier,
        "reliable",
    ]
    records: Sequence[Any] = board[columns].to_dict("records")
    rows_by_key: dict[tuple[str, str], Row] = {(row["method"], row["set"]): row for row in records}
    sets = list(board.set.unique())

    def make_cells(row: Row) -> list[Cell]:
        return [
            *(make_interval_cell(row, measure) for measure in measures),
            *(Cell(format_score(row[key])) for key in singles),
        ]

    header = [Cell(label, get_set_title(set_name)) for set_name in sets for label in (measures | singles).values()]
    rows = [
        [Cell(m), *(cell for set_name in sets for cell in make_cells(rows_by_key[m, set_name]))]
        for m in board.method.unique()
    ]
    if with_brier:
        header.insert(0, Cell("threshold"))
        for row in rows:
            row.insert(1, Cell(format_score(rows_by_key[row[0].text, sets[0]]["threshold"])))
    return Table(name, caption, [Cell("method"), *header], rows, board[columns])


def _build_agreement_blocks(comparison: Comparison, board: pd.DataFrame, name: str, method: str) -> Iterator[Block]:
    target = comparison.targets[name]
    matrices = [
        table for evaluation in comparison.evaluations if (table := _make_confusion_table(evaluation, name, method))
    ]
    if not matrices:
        return
    if target.kind == "ordinal":
        yield Text(
            f"The methods give only the probability that {name} is positive. The grades below are derived from it, by "
            "cut points at which each grade is predicted as often as it occurred, learned without the scored labels. "
            "Kappa has quadratic weights.",
            "note",
        )
        caption = f"{name}: kappa of the grades, with quadratic weights."
        measures = {"kappa": "kappa"}
    else:
        caption = f"{name}: the most probable class."
        measures = {"accuracy": "accuracy", "kappa": "kappa"}
    yield Group(matrices)
    kappas = _make_table_by_set(f"kappa-{make_file_stem(name)}", caption, board[board.target == name], measures)
    yield Group([kappas], f"Every method's kappa for {name}")


def _make_confusion_table(evaluation: Evaluation, name: str, method: str) -> Table | None:
    agreement = evaluation.compute_agreement(method, name)
    classes = evaluation.targets[name].classes
    if agreement is None or not agreement[0].any():
        return None
    matrix, kappa = agreement
    rows = [
        [Cell(label), *(Cell(str(n), shade=n / max(counts.sum(), 1), strong=i == j) for j, n in enumerate(counts))]
        for i, (label, counts) in enumerate(zip(classes, matrix, strict=True))
    ]
    data = pd.DataFrame(matrix, columns=[f"called {label}" for label in classes])
    data.insert(0, "true", list(classes))
    header = [Cell("true"), *(Cell(label, "predicted") for label in classes)]
    interval = format_bounds(kappa) + ("" if evaluation.compute_auc(method, name).reliable else UNRELIABLE_MARKER)
    caption = f"{get_set_title(evaluation.name)}: {method}, with kappa {format_score(kappa.value)} ({interval})."
    return Table(f"confusion-{make_file_stem(name)}-{evaluation.name}", caption, header, rows, data)


def _list_selections(comparison: Comparison, columns: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    selections = comparison.study.selections if comparison.study else {}
    for method in comparison.methods:
        for column in columns:
            if description := selections.get(method, {}).get(column):
                yield method, column, description


def _make_misclassification_gallery(
    comparison: Comparison, evaluation: Evaluation, name: str, method: str
) -> Gallery | None:
    target = evaluation.targets[name]
    predictions = evaluation.predictions[method]
    true_classes = evaluation.classes[name]
    scores = np.array([predictions.probabilities[column] for column in get_target_columns(name, target)])
    if target.kind == "multiclass":
        misclassified = np.flatnonzero((true_classes != UNKNOWN) & (scores.argmax(0) != true_classes))
        worst = misclassified[np.argsort(-scores.max(0)[misclassified], kind="stable")[: 2 * MAX_ERRORS_PER_TYPE]]
        predicted = [target.classes[index] for index in scores.argmax(0)[worst]]
    else:
        y_true = evaluation.binary_labels[name]
        y_pred = predictions.predicted_labels[name]
        ascending = np.argsort(scores[0], kind="stable")
        false_negatives = ascending[((y_true == 1) & ~y_pred)[ascending]]
        false_positives = ascending[((y_true == 0) & y_pred)[ascending]]
        worst = np.concatenate([false_negatives[:MAX_ERRORS_PER_TYPE], false_positives[::-1][:MAX_ERRORS_PER_TYPE]])
        predicted = ["positive" if is_positive else "negative" for is_positive in y_pred[worst]]
    if not len(worst):
        return None
    data = pd.DataFrame({"scan": [evaluation.scans.scans[row] for row in worst], "method": method, "called": predicted})
    data["probability"] = scores.max(0)[worst]
    data["label"] = [target.classes[index] for index in true_classes[worst]]
    thumbnails = [
        Thumbnail(comparison.images.get(scan), scan, f"predicted {prediction} at {probability:.2f}; label {label}")
        for scan, _, prediction, probability, label in data.itertuples(index=False)
    ]
    caption = f"{get_set_title(evaluation.name)}: the most confident misclassifications of {method}."
    return Gallery(f"mistakes-{make_file_stem(name)}-{evaluation.name}", caption, thumbnails, data)
