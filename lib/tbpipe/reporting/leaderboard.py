"""The leaderboard: one row per set, method and target."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tbpipe.reporting.bootstrap import Interval
from tbpipe.reporting.evaluation import Evaluation
from tbpipe.reporting.metrics import compute_brier_score
from tbpipe.study.targets import UNKNOWN, get_target_columns

RATE_COLUMNS = ("sensitivity", "specificity", "ppv", "npv")
COUNT_COLUMNS = ("scans", "patients", "positives", "negatives")
DECIMALS = 6


def get_interval_columns(*names: str) -> list[str]:
    """Return the columns NAME, NAME_low and NAME_high for each of `names`."""
    return [f"{name}{suffix}" for name in names for suffix in ("", "_low", "_high")]


COLUMNS = [
    *("method", "target", "set"),
    *get_interval_columns("auc", "accuracy", *RATE_COLUMNS, "kappa"),
    *("brier", "threshold", *COUNT_COLUMNS, "reliable", "synthetic"),
]


def serialize_interval(name: str, interval: Interval) -> dict[str, float]:
    """Return the rounded fields of `interval` under the keys NAME, NAME_low and NAME_high."""
    values = (interval.value, interval.low, interval.high)
    return {column: round(value, DECIMALS) for column, value in zip(get_interval_columns(name), values, strict=True)}


def leaderboard(evaluations: Sequence[Evaluation], synthetic: bool) -> pd.DataFrame:
    """Compute every metric of every method.

    Parameters
    ----------
    evaluations : sequence of Evaluation
        One per set of scans.
    synthetic : bool
        Whether the findings are simulated. It is copied into the ``synthetic`` column.

    Returns
    -------
    DataFrame
        The content of ``leaderboard.csv``: one row per set, method, and target, class or summary.
    """
    rows = [
        {"method": method, "target": name, "set": evaluation.name, "synthetic": synthetic}
        | _compute_metrics(evaluation, method, name)
        for evaluation in evaluations
        for method in evaluation.predictions
        for name in _iterate_row_names(evaluation)
        if evaluation.has_predictions(method, name)
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(COUNT_COLUMNS, "Int64"))


def _iterate_row_names(evaluation: Evaluation) -> Iterator[str]:
    for name, target in evaluation.targets.items():
        yield from dict.fromkeys([name, *get_target_columns(name, target)])
    yield from evaluation.summaries


def _compute_metrics(evaluation: Evaluation, method: str, name: str) -> dict[str, object]:
    auc = evaluation.compute_auc(method, name)
    predictions = evaluation.predictions[method]
    row: dict[str, object] = {**serialize_interval("auc", auc.interval), "reliable": auc.reliable and auc.is_defined}
    if name in evaluation.summaries:
        return row
    if name in evaluation.binary_labels:
        y_true = evaluation.binary_labels[name]
        is_labeled = ~np.isnan(y_true)
        row |= {"positives": np.sum(y_true == 1), "negatives": np.sum(y_true == 0)}
        row |= {"threshold": predictions.thresholds[name]}
        row["brier"] = round(compute_brier_score(predictions.probabilities[name], y_true), DECIMALS)
        for rate, interval in evaluation.compute_rates(method, name).items():
            row |= serialize_interval(rate, interval)
    else:
        is_labeled = evaluation.classes[name] != UNKNOWN
        row |= serialize_interval("accuracy", evaluation.compute_class_accuracy(method, name))
    if name in evaluation.targets and (agreement := evaluation.compute_agreement(method, name)):
        row |= serialize_interval("kappa", agreement[1])
    return row | {"scans": is_labeled.sum(), "patients": evaluation.count_patients(is_labeled)}
