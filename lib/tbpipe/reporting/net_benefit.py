"""Decision curves: the net benefit of treating the scans whose probability reaches a threshold."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbpipe.reporting.bootstrap import Weights, divide_or_nan
from tbpipe.reporting.evaluation import Evaluation
from tbpipe.reporting.leaderboard import DECIMALS
from tbpipe.reporting.metrics import BinaryLabels, Scores

THRESHOLDS = np.arange(1, 100) / 100
# Method names contain no spaces, so these cannot collide with them.
TREAT_ALL = "treat all"
TREAT_NONE = "treat none"


def compute_net_benefit(
    probabilities: Scores, y_true: BinaryLabels, thresholds: NDArray[np.float64], weights: Weights
) -> NDArray[np.float64]:
    """Compute ``(TP - FP * t / (1 - t)) / n`` for each threshold t, over the n labeled scans.

    The result has shape (threshold, column of `weights`), with NaN where n is 0.
    """
    # In the precision of `probabilities`, since float32(0.7) is less than float64(0.7).
    is_treated = (probabilities >= thresholds.astype(probabilities.dtype)[:, None]).astype(np.float32)
    true_positives, false_positives = (is_treated[:, y_true == label] @ weights[y_true == label] for label in (1, 0))
    benefit = true_positives - false_positives * (thresholds / (1 - thresholds))[:, None]
    return divide_or_nan(benefit, weights[~np.isnan(y_true)].sum(0))


def compute_decision_curves(evaluation: Evaluation, column: str) -> pd.DataFrame:
    """Return one row per method and threshold for a probability `column` that has at least one label.

    `TREAT_ALL` and `TREAT_NONE` are listed as methods. The intervals are percentiles of the bootstrap over patients.
    """
    y_true = evaluation.binary_labels[column]
    probabilities_by_method: dict[str, Scores] = {
        method: predictions.probabilities[column]
        for method, predictions in evaluation.predictions.items()
        if column in predictions.probabilities
    }
    probabilities_by_method |= {TREAT_ALL: np.ones(len(y_true)), TREAT_NONE: np.zeros(len(y_true))}
    curves = []
    for method, probabilities in probabilities_by_method.items():
        values = compute_net_benefit(probabilities, y_true, THRESHOLDS, evaluation.weights)
        resampled = values[:, 1:][:, ~np.isnan(values[0, 1:])]
        low, high = np.percentile(resampled, [2.5, 97.5], axis=1) if resampled.size else (np.nan, np.nan)
        keys = {"method": method, "target": column, "set": evaluation.name, "threshold": THRESHOLDS}
        curves.append(
            pd.DataFrame(keys | {"net_benefit": values[:, 0], "net_benefit_low": low, "net_benefit_high": high})
        )
    return pd.concat(curves, ignore_index=True).round(DECIMALS)
