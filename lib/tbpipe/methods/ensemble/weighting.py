"""The weights of an ensemble's members: a non-negative linear discriminant, shrunk towards a softmax-weighted mean.

With few labels the prior dominates: a mean of the members' log-odds, in which each counts by the evidence for it. With
many, the discriminant does, which also accounts for the correlations between members. The constants were selected with
``benchmarks/ensemble_simulation.py``.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import softmax

from tbpipe.model_selection.nested import Folds

TEMPERATURE = 1.5
"""Of the softmax, in standard errors of an effect size."""
MAX_PRIOR_STD = 1.0
"""Log-odds with a larger standard deviation within the classes are scaled down to it, as probably overconfident."""
MIN_PRIOR_EFFECT_SIZE = 0.3
"""Keeps the prior's direction when the labels show no effect or a reversed one."""
PRIOR_PRECISION = 20.0
"""Of each weight, per standard deviation of its member. The labels weigh as much at 80 scans of balanced classes."""
SLOPE_PRECISION = 1.0
"""Of a zero-mean prior on each weight per unit of log-odds, so that a nearly constant member is not amplified."""
COVARIATE_PRECISION = 10.0
"""Of a zero-mean prior on each covariate's weight, per standard deviation."""
MIN_RELATIVE_WEIGHT = 0.1
"""A member with less than this fraction of the largest weight is dropped, so that prediction need not compute it."""
FOLD_OFFSET_PRIOR_COUNT = 5
"""The number of scans at which half of a fold's mean is attributed to its fit."""
CLASS_PRIOR_COUNT = 5
"""Added to each class's size when the classes are balanced, so that a few scans do not set the covariance."""


def fit_member_weights(
    log_odds: NDArray[np.float64],
    covariates: NDArray[np.float64],
    y_true: NDArray[np.floating],
    folds: Folds,
    max_members: int,
) -> NDArray[np.float64]:
    """Fit the weights of a sum of the members' log-odds. The sum still needs calibration.

    Parameters
    ----------
    log_odds : ndarray of shape (scan, member)
        Cross-validated predictions.
    covariates : ndarray of shape (scan, covariate)
        Further inputs of the calibration, possibly none. A member gets less weight for what they explain already.
    y_true : ndarray of shape (scan,)
        0 or 1, with both present.
    folds : int ndarray of shape (scan,)
        Each fold was predicted by another fit.
    max_members : int
        The maximum number of positive weights.

    Returns
    -------
    ndarray of shape (member,)
        Non-negative, with at least one positive value.
    """
    member_count = log_odds.shape[1]
    stds, effect_sizes, correlations = _estimate_moments(np.hstack([log_odds, covariates]), y_true, folds)
    information = float(len(y_true) * y_true.var())  # the inverse variance of a small effect size
    members = slice(member_count)
    others = slice(member_count, None)
    stds = stds[members]

    standard_error = np.sqrt(1 / information + effect_sizes[members].max() ** 2 / (2 * len(y_true)))
    prior = softmax(effect_sizes[members] / (TEMPERATURE * standard_error) + np.log(np.minimum(stds, MAX_PRIOR_STD)))
    prior_variance = max(prior @ correlations[members, members] @ prior, 1e-2)
    prior *= max(prior @ effect_sizes[members], MIN_PRIOR_EFFECT_SIZE) / prior_variance

    # The covariates' weights are unconstrained, so a Schur complement eliminates them.
    prior_precisions = np.append(
        PRIOR_PRECISION + SLOPE_PRECISION / stds**2, [COVARIATE_PRECISION] * covariates.shape[1]
    )
    joint = information * correlations + np.diag(prior_precisions)
    regression = np.linalg.solve(joint[others, others], joint[others, members]).T
    precision = joint[members, members] - regression @ joint[others, members]
    linear_term = information * (effect_sizes[members] - regression @ effect_sizes[others]) + PRIOR_PRECISION * prior

    weights = _minimize_quadratic(precision, linear_term)
    if not weights.any():  # the labels contradict every member
        return np.eye(len(prior))[prior.argmax()]
    selected = np.argsort(-weights, kind="stable")[:max_members]
    selected = selected[weights[selected] >= MIN_RELATIVE_WEIGHT * weights.max()]
    refitted = _minimize_quadratic(precision[np.ix_(selected, selected)], linear_term[selected])
    slopes = np.zeros(len(weights))
    slopes[selected] = (refitted if refitted.any() else weights[selected]) / stds[selected]
    return slopes / slopes.sum()


def _estimate_moments(
    inputs: NDArray[np.float64], y_true: NDArray[np.floating], folds: Folds
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Return the inputs' standard deviations within the classes, their effect sizes, and their correlations."""
    X = _remove_fold_offsets(inputs, folds)
    y = _remove_fold_offsets(y_true, folds)
    mean_differences = y @ X / (y @ y)
    residuals = X - np.outer(y, mean_differences)
    # The AUC depends on both classes' variances equally, whatever the prevalence.
    class_sizes = np.where(y_true == 1, np.sum(y_true == 1), np.sum(y_true == 0))
    row_weights = 1 / (class_sizes + CLASS_PRIOR_COUNT)
    covariance = residuals.T * row_weights @ residuals / row_weights.sum()
    # The minimum bounds the effect size of an input that separates the classes or is constant.
    stds = np.maximum(np.sqrt(covariance.diagonal()), np.maximum(0.1 * X.std(0), 1e-6))
    return stds, mean_differences / stds, covariance / np.outer(stds, stds)


def _remove_fold_offsets(values: NDArray[np.floating], folds: Folds) -> NDArray[np.float64]:
    """Center `values` and subtract each fold's shrunk mean. A fit's offset says nothing of how it ranks new scans."""
    centered = values - values.mean(0, dtype=float)
    for fold in np.unique(folds):
        rows = folds == fold
        centered[rows] -= centered[rows].sum(0) / (rows.sum() + FOLD_OFFSET_PRIOR_COUNT)
    return centered


def _minimize_quadratic(precision: NDArray[np.float64], linear_term: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the ``w >= 0`` that minimizes ``w @ precision @ w / 2 - linear_term @ w``."""
    factor = np.linalg.cholesky(precision)
    return nnls(factor.T, np.linalg.solve(factor, linear_term))[0]
