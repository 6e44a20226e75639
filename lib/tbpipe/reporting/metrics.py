"""Classification metrics, vectorized over the original cohort and its bootstrap resamples."""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from tbpipe.model_selection.nested import RowMask
from tbpipe.reporting.bootstrap import Estimate, Interval, Weights, divide_or_nan

BinaryLabels = NDArray[np.floating]
"""One value per scan: 1, 0, or NaN if unknown."""
Scores = NDArray[np.floating]

_Z = NormalDist().inv_cdf(0.975)


def compute_auc(
    scores: Scores, y_true: BinaryLabels, strata: NDArray[np.int64], weights: Weights
) -> NDArray[np.float64]:
    """Compute the fraction of positive-negative pairs in which the positive scan scores higher. Ties count half.

    Only scans of the same stratum are paired, since each fold has its own model and their scores are not comparable.
    The result has one value per column of `weights`.
    """
    concordant_counts, pair_counts = np.zeros((2, weights.shape[1]))
    for stratum in np.intersect1d(strata[y_true == 1], strata[y_true == 0]):
        positives, negatives = (np.flatnonzero((strata == stratum) & (y_true == label)) for label in (1, 0))
        negatives = negatives[np.argsort(scores[negatives])]
        cumulative_weights = np.zeros((len(negatives) + 1, weights.shape[1]), dtype=np.float32)
        # A loop over the rows is several times faster than `cumsum` along this axis.
        for rank, scan_index in enumerate(negatives):
            np.add(cumulative_weights[rank], weights[scan_index], out=cumulative_weights[rank + 1])
        doubled_ranks = cumulative_weights[np.searchsorted(scores[negatives], scores[positives], side="left")]
        doubled_ranks += cumulative_weights[np.searchsorted(scores[negatives], scores[positives], side="right")]
        positive_weights = weights[positives]
        concordant_counts += (positive_weights * doubled_ranks).sum(0, dtype=float) / 2
        pair_counts += positive_weights.sum(0, dtype=float) * cumulative_weights[-1]
    return divide_or_nan(concordant_counts, pair_counts)


def compute_wilson_interval(is_correct: RowMask, scan_mask: RowMask, patients: NDArray, weights: Weights) -> Interval:
    """Compute the mean of `is_correct` over `scan_mask` with a Wilson interval.

    If patients have several scans, the effective sample size is estimated from the bootstrap variance. A percentile
    interval would have zero width whenever all scans of a small sample are correct.
    """
    if not scan_mask.any():
        return Interval(np.nan, np.nan, np.nan)
    proportion = float(is_correct[scan_mask].mean())
    variance = proportion * (1 - proportion)
    sample_size = float(len(np.unique(patients[scan_mask])))
    if sample_size < scan_mask.sum() and 0 < proportion < 1:
        resampled = divide_or_nan(*(np.array([is_correct & scan_mask, scan_mask], dtype=np.float32) @ weights[:, 1:]))
        sample_size = float(np.clip(variance / (np.nanvar(resampled) + 1e-12), 1, scan_mask.sum()))
    denominator = 1 + _Z**2 / sample_size
    center = (proportion + _Z**2 / (2 * sample_size)) / denominator
    half_width = _Z * (variance / sample_size + (_Z / (2 * sample_size)) ** 2) ** 0.5 / denominator
    return Interval(proportion, max(center - half_width, 0), min(center + half_width, 1))


def compute_brier_score(probabilities: Scores, y_true: BinaryLabels) -> float:
    errors = (probabilities - y_true)[~np.isnan(y_true)].astype(float)
    return float(np.mean(errors**2)) if len(errors) else np.nan


def compute_confusion_matrices(
    y_true: NDArray[np.int64], y_pred: NDArray[np.int64], class_count: int, weights: Weights
) -> NDArray[np.float64]:
    """Return counts indexed by (true class, predicted class, column of `weights`).

    Scans with a negative `y_true`, which means an unknown class, are excluded.
    """
    one_hot = np.arange(class_count**2)[:, None] == np.where(y_true < 0, -1, y_true * class_count + y_pred)
    return (one_hot.astype(np.float32) @ weights).astype(float).reshape(class_count, class_count, -1)


def compute_kappa(matrices: NDArray[np.float64], is_ordinal: bool) -> Estimate:
    """Compute Cohen's kappa from the result of `compute_confusion_matrices`, with quadratic weights if `is_ordinal`."""
    distance = np.subtract.outer(np.arange(len(matrices)), np.arange(len(matrices)))
    cost = distance**2 if is_ordinal else distance != 0
    observed_cost = np.einsum("tc,tcr->r", cost, matrices) * matrices.sum((0, 1))
    expected_cost = np.einsum("tc,tr,cr->r", cost, matrices.sum(1), matrices.sum(0))
    return Estimate(1 - divide_or_nan(observed_cost, expected_cost))


def compute_roc_curve(scores: Scores, y_true: BinaryLabels, strata: NDArray[np.int64]) -> tuple[Scores, Scores]:
    """Return the false and true positive rates.

    The curves of the strata are averaged with their pair counts as weights, so that the area equals `compute_auc`.
    """
    curves: list[tuple[NDArray, NDArray]] = []
    pair_counts = []
    for stratum in np.intersect1d(strata[y_true == 1], strata[y_true == 0]):
        positives, negatives = (np.sort(scores[(strata == stratum) & (y_true == label)]) for label in (1, 0))
        thresholds = np.unique([*positives, *negatives])[::-1]
        false_positive_counts = np.append(0, len(negatives) - np.searchsorted(negatives, thresholds))
        true_positive_counts = np.append(0, len(positives) - np.searchsorted(positives, thresholds))
        curves.append((false_positive_counts / len(negatives), true_positive_counts / len(positives)))
        pair_counts.append(len(positives) * len(negatives))
    if not curves:
        return np.empty(0), np.empty(0)
    # Interpolating on both sides of every breakpoint keeps vertical segments vertical.
    breakpoints = np.unique(np.concatenate([fpr for fpr, _ in curves]))
    fpr_grid = np.add.outer(breakpoints, [-1e-12, 1e-12]).ravel()
    interpolated_tprs = [np.interp(fpr_grid, fpr, tpr) for fpr, tpr in curves]
    return breakpoints.repeat(2), np.average(interpolated_tprs, axis=0, weights=pair_counts)


def compute_calibration_curve(probabilities: Scores, y_true: BinaryLabels) -> tuple[Scores, Scores]:
    """Return the mean probability and the fraction of positives in quantile bins: one per 20 scans, from 3 to 10."""
    is_labeled = ~np.isnan(y_true)
    probabilities = probabilities[is_labeled]
    y_true = y_true[is_labeled]
    if not len(y_true):
        return np.empty(0), np.empty(0)
    bin_count = min(max(len(y_true) // 20, 3), 10)
    edges = np.quantile(probabilities, np.linspace(0, 1, bin_count + 1)[1:-1])
    bin_indices = np.unique(np.searchsorted(edges, probabilities), return_inverse=True)[1]
    bin_sizes = np.bincount(bin_indices)
    return np.bincount(bin_indices, probabilities) / bin_sizes, np.bincount(bin_indices, y_true) / bin_sizes
