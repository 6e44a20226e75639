"""The calibration slope and intercept, from unpenalized logistic regressions on the logit of the predictions."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_expit, logit

from tbpipe.reporting.bootstrap import Interval
from tbpipe.reporting.metrics import BinaryLabels, Scores

PROBABILITY_MARGIN = 1e-6
"""Probabilities are clipped to this distance from 0 and 1, whose logits are infinite."""
MIN_LOGIT_RANGE = 1e-5
"""Predictions whose logits differ by less are constant, up to float32 rounding."""
MAX_GRADIENT = 1e-6
"""The convergence criterion, for the gradient of the mean log loss."""

_Z = NormalDist().inv_cdf(0.975)
_UNDEFINED = Interval(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class CalibrationFit:
    """Perfectly calibrated predictions have slope 1 and intercept 0. What cannot be estimated is NaN."""

    slope: Interval
    intercept: Interval
    """Calibration-in-the-large: the intercept with the slope fixed at 1."""
    clipped_count: int
    """The labeled scans whose probability was clipped."""
    failure: str = ""
    """Why `slope` is undefined."""


def fit_calibration(
    probabilities: Scores, y_true: BinaryLabels, patients: NDArray[np.int64], folds: NDArray[np.int64]
) -> CalibrationFit:
    """Estimate the calibration slope and intercept, with 95% Wald intervals.

    Parameters
    ----------
    probabilities, y_true : ndarray of shape (scan_count,)
        Scans whose `y_true` is NaN are excluded.
    patients : int ndarray of shape (scan_count,)
        The patient indices, which are the clusters of the sandwich variance.
    folds : int ndarray of shape (scan_count,)
        The fold indices. Predictions that are constant within each fold have no slope.

    Returns
    -------
    CalibrationFit
    """
    is_labeled = ~np.isnan(y_true)
    labels = y_true[is_labeled].astype(float)
    clipped = np.clip(probabilities[is_labeled].astype(float), PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN)
    clipped_count = int(np.sum(clipped != probabilities[is_labeled]))
    logits = logit(clipped)
    if len(np.unique(labels)) < 2:
        return CalibrationFit(_UNDEFINED, _UNDEFINED, clipped_count, "one class" if len(labels) else "no labels")
    intercept = _fit_intercept(logits, labels, patients[is_labeled])
    if failure := _diagnose_slope(logits, labels, folds[is_labeled]):
        return CalibrationFit(_UNDEFINED, intercept, clipped_count, failure)
    slope = _fit_slope(logits, labels, patients[is_labeled])
    return CalibrationFit(slope or _UNDEFINED, intercept, clipped_count, "" if slope else "no convergence")


def _diagnose_slope(logits: NDArray[np.float64], labels: NDArray[np.float64], folds: NDArray[np.int64]) -> str:
    """Return why the slope has no meaningful maximum-likelihood estimate, or an empty string."""
    # Each fold's constant is the prevalence of the other folds, which would give a steep negative slope.
    if all(np.ptp(logits[folds == fold]) < MIN_LOGIT_RANGE for fold in np.unique(folds)):
        return "constant predictions"
    positives = logits[labels == 1]
    negatives = logits[labels == 0]
    return "separation" if positives.min() >= negatives.max() or negatives.min() >= positives.max() else ""


def _fit_intercept(logits: NDArray[np.float64], labels: NDArray[np.float64], patients: NDArray[np.int64]) -> Interval:
    """Solve for the shift of `logits` at which the mean probability equals the prevalence."""
    prevalence = labels.mean()
    bracket = logit(prevalence) - logits.max() - 1, logit(prevalence) - logits.min() + 1
    intercept = brentq(lambda shift: expit(logits + shift).mean() - prevalence, *bracket)
    error = _compute_standard_errors(np.ones((len(labels), 1)), logits + intercept, labels, patients)[0]
    return Interval(intercept, intercept - _Z * error, intercept + _Z * error)


def _fit_slope(
    logits: NDArray[np.float64], labels: NDArray[np.float64], patients: NDArray[np.int64]
) -> Interval | None:
    """Return None if the optimizer does not converge."""
    scale = logits.std()
    design = np.column_stack([np.ones(len(labels)), (logits - logits.mean()) / scale])
    result = minimize(
        lambda coefficients: -log_expit((2 * labels - 1) * (design @ coefficients)).mean(),
        np.zeros(2),
        method="BFGS",
        jac=lambda coefficients: design.T @ (expit(design @ coefficients) - labels) / len(labels),
        options={"gtol": MAX_GRADIENT / 100},
    )
    if np.abs(result.jac).max() > MAX_GRADIENT:
        return None
    slope = float(result.x[1] / scale)
    error = _compute_standard_errors(design, design @ result.x, labels, patients)[1] / scale
    return Interval(slope, slope - _Z * error, slope + _Z * error)


def _compute_standard_errors(
    design: NDArray[np.float64],
    fitted_logits: NDArray[np.float64],
    labels: NDArray[np.float64],
    patients: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Return, per coefficient, the larger of the model-based and the cluster-robust standard error.

    The first is too small for repeated scans and for a misspecified model, and the second for few patients.
    """
    covariance = np.linalg.inv((design.T * expit(fitted_logits) * expit(-fitted_logits)) @ design)
    scores = design.T * (labels - expit(fitted_logits))
    influence = covariance @ np.array([np.bincount(patients, score) for score in scores])
    return np.sqrt(np.maximum(np.diag(covariance), np.sum(influence**2, axis=1)))
