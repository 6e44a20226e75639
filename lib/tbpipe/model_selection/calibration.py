"""Logistic regression with positive slopes, for calibration and for stacking."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from tbpipe.settings import Settings

MIN_SLOPE = 0.05
"""In log-odds per standard deviation. With few positives, an unconstrained slope often reverses the ranking."""


class Logistic(Settings):
    slopes: tuple[float, ...]
    intercept: float
    deviance: float = 0
    """Twice the penalized negative log-likelihood of the fit."""

    @classmethod
    def fit(
        cls,
        scores: NDArray[np.floating],
        y_true: NDArray[np.floating],
        penalty: float | Sequence[float] = 0.2,
        unconstrained_count: int = 0,
    ) -> Self:
        """Fit to `scores` (scan, input). The last `unconstrained_count` inputs may get a slope of either sign.

        `penalty` is the precision of a normal prior on each slope, per standard deviation of its input.
        """
        from scipy.optimize import minimize  # slow to import, and prediction does not need it

        mean = scores.mean(0, dtype=float)
        std = scores.std(0, dtype=float)
        std[std < 1e-6] = 1
        design = np.column_stack([(scores - mean) / std, np.ones(len(scores))])
        # Smoothing the labels by half a scan per class keeps the fit finite when the classes are separable.
        positive_count = float(y_true.sum())
        negative_count = len(y_true) - positive_count
        y_smoothed = np.where(y_true == 1, (positive_count + 0.5) / (positive_count + 1), 0.5 / (negative_count + 1))
        prior = np.append(np.broadcast_to(penalty, len(mean)), 0)

        def compute_loss_and_gradient(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            logits = design @ weights
            loss = np.sum(np.logaddexp(0, logits) - y_smoothed * logits) + prior @ weights**2 / 2
            return loss, design.T @ (expit(logits) - y_smoothed) + prior * weights

        bounds = [(MIN_SLOPE, None)] * (len(mean) - unconstrained_count) + [(None, None)] * (unconstrained_count + 1)
        initial_weights = np.full(len(prior), MIN_SLOPE)
        result = minimize(compute_loss_and_gradient, initial_weights, jac=True, method="L-BFGS-B", bounds=bounds)
        slopes = result.x[:-1] / std
        return cls(slopes=slopes.tolist(), intercept=result.x[-1] - slopes @ mean, deviance=2 * result.fun)

    def predict_proba(self, scores: NDArray[np.floating]) -> NDArray[np.float64]:
        return expit(scores @ np.array(self.slopes) + self.intercept)
