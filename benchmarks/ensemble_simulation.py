"""How well the ensemble and other designs combine members whose inner predictions are few and noisy.

    python -m benchmarks.ensemble_simulation [--repeats N] [--seed N]

A simulated cohort is one outer fold of five. Each inner fold is predicted by its own fit, with its own skill, offset
and scale. A design learns from those predictions, and is scored on new patients, whom a further fit predicts.
"""

import argparse
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax
from scipy.stats import rankdata

from tbpipe.methods.ensemble.stacking import MEMBER_PENALTY, fit_stacking_model
from tbpipe.model_selection.calibration import Logistic
from tbpipe.model_selection.selection import compute_mean_fold_auc

MAX_MEMBERS = 4
PATIENT_COUNTS = (20, 50, 200, 370)
PREVALENCES = (0.15, 0.5)
TEST_PATIENT_COUNT = 1000
BEST_MEMBER = "best member (oracle)"

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Regime:
    effect_sizes: tuple[float, ...]
    """Each member's difference between the class means, in standard deviations. 1.8 is an AUC of 0.90."""
    correlation: float
    scales: tuple[float, ...] | None = None
    """Log-odds per standard deviation. By default they follow the effect sizes, as with roughly calibrated members."""
    log_scale_std: float = 0.3


REGIMES = {
    "one strong": Regime((1.8, *[0.2] * 10), 0.1),
    "dominant": Regime((3.2, 1.2, 1.2, 1.0, 0.8, *[0.2] * 6), 0.2),
    "correlated": Regime((1.5, 1.4, 1.4, 1.3, 1.2, *[0.3] * 6), 0.7),
    "complementary": Regime((1.0, 1.0, 0.9, 0.9, *[0.1] * 7), 0),
    "random scales": Regime((1.8, 1.2, 1.0, 0.8, *[0.2] * 7), 0.3, (1.0,) * 11, log_scale_std=1),
    "overconfident": Regime((1.8, *[0.2] * 10), 0.1, (1.2, *[4.0, 0.4] * 5)),
    "noise": Regime((0.0,) * 11, 0.2),
}


@dataclass(frozen=True)
class Predictions:
    log_odds: Array
    """(patient, member), clipped as the ensemble clips them."""
    y_true: Array
    folds: NDArray[np.int64]


Design = Callable[[Predictions, Array], Array]
"""Maps inner predictions and new patients' log-odds to those patients' probabilities."""


def simulate_cohort(
    regime: Regime, patient_count: int, prevalence: float, rng: np.random.Generator
) -> tuple[Predictions, Predictions]:
    """Return the inner predictions and those for new patients."""
    order = rng.permutation(len(regime.effect_sizes))
    effect_sizes = np.array(regime.effect_sizes)[order]
    scales = np.array(regime.scales)[order] if regime.scales else 0.7 * np.maximum(effect_sizes, 0.4)
    scales = scales * rng.lognormal(0, regime.log_scale_std, len(order))

    def simulate_predictions(row_count: int, fold_count: int, skill: float) -> Predictions:
        y_true = (np.arange(row_count) < max(2, round(row_count * prevalence))).astype(float)
        folds = np.arange(row_count) % fold_count
        shape = (fold_count, len(order))
        fit_effect_sizes = skill * effect_sizes + rng.normal(0, 1.5 / patient_count**0.5, shape)
        scores = fit_effect_sizes[folds] * (y_true[:, None] - 0.5) + rng.normal(0, 0.3, shape)[folds]
        scores += regime.correlation**0.5 * rng.normal(size=(row_count, 1))
        scores += (1 - regime.correlation) ** 0.5 * rng.normal(size=scores.shape)
        log_odds = scores * scales * rng.lognormal(0, 0.2, shape)[folds] + logit(prevalence)
        return Predictions(log_odds.clip(logit(1e-3), logit(1 - 1e-3)), y_true, folds)

    # The inner fits saw one fold less.
    return simulate_predictions(round(0.8 * patient_count), 4, 0.9), simulate_predictions(TEST_PATIENT_COUNT, 1, 1)


def predict_calibrated_sum(weights: Array, inner: Predictions, log_odds: Array) -> Array:
    calibration = Logistic.fit(inner.log_odds @ weights[:, None], inner.y_true, MEMBER_PENALTY)
    return calibration.predict_proba(log_odds @ weights[:, None])


def keep_largest_weights(weights: Array) -> Array:
    return np.where(rankdata(-weights, "ordinal") <= MAX_MEMBERS, weights, 0)


def predict_inner_best(inner: Predictions, log_odds: Array) -> Array:
    aucs = compute_mean_fold_auc(inner.log_odds, inner.y_true, inner.folds)
    return predict_calibrated_sum(np.eye(len(aucs))[aucs.argmax()], inner, log_odds)


def predict_mean(inner: Predictions, log_odds: Array) -> Array:
    return expit(log_odds).mean(1)


def predict_forward_selection(inner: Predictions, log_odds: Array) -> Array:
    """Add members to a logistic regression while one lowers the deviance by 2."""
    selected: list[int] = []
    best: Logistic | None = None
    while len(selected) < MAX_MEMBERS:
        remaining = [index for index in range(log_odds.shape[1]) if index not in selected]
        trials = {i: Logistic.fit(inner.log_odds[:, [*selected, i]], inner.y_true, MEMBER_PENALTY) for i in remaining}
        index, model = min(trials.items(), key=lambda trial: trial[1].deviance)
        if best and model.deviance > best.deviance - 2:
            break
        selected.append(index)
        best = model
    assert best is not None
    return best.predict_proba(log_odds[:, selected])


def predict_softmax(inner: Predictions, log_odds: Array) -> Array:
    """Weight the standardized members by a softmax of their AUCs, at a temperature of about one standard error."""
    aucs = compute_mean_fold_auc(inner.log_odds, inner.y_true, inner.folds)
    standard_error = (12 * len(inner.y_true) * inner.y_true.var()) ** -0.5
    weights = keep_largest_weights(softmax(aucs / standard_error))
    return predict_calibrated_sum(weights / inner.log_odds.std(0), inner, log_odds)


def predict_bagged_greedy(inner: Predictions, log_odds: Array) -> Array:
    """Average, over Bayesian bootstrap samples, the greedy sums of members that correlate most with the labels."""
    X = inner.log_odds / inner.log_odds.std(0)
    total_counts = np.zeros(X.shape[1])
    for sample_weights in np.random.default_rng(0).exponential(size=(20, len(X))):
        covariance = np.cov(X, inner.y_true, rowvar=False, aweights=sample_weights)
        counts = np.zeros(X.shape[1])
        for _ in range(MAX_MEMBERS):
            trials = counts + np.eye(len(counts))
            correlations = trials @ covariance[:-1, -1] / np.sqrt((trials @ covariance[:-1, :-1] * trials).sum(1))
            counts = trials[correlations.argmax()]
        total_counts += counts
    return predict_calibrated_sum(keep_largest_weights(total_counts) / inner.log_odds.std(0), inner, log_odds)


def predict_ensemble(inner: Predictions, log_odds: Array) -> Array:
    def convert_to_members(values: Array) -> dict[str, Array]:
        return {str(index): expit(column) for index, column in enumerate(values.T)}

    model = fit_stacking_model(convert_to_members(inner.log_odds), {}, inner.y_true, inner.folds, MAX_MEMBERS)
    return model.predict_proba(convert_to_members(log_odds), {}).astype(np.float64)


DESIGNS: dict[str, Design] = {
    "best member by inner AUC": predict_inner_best,
    "mean": predict_mean,
    "forward selection": predict_forward_selection,
    "softmax": predict_softmax,
    "bagged greedy": predict_bagged_greedy,
    "ensemble": predict_ensemble,
}


def run_simulation(
    designs: Mapping[str, Design], patient_counts: Iterable[int], repeat_count: int, seed: int
) -> pd.DataFrame:
    """Return one row per cohort and design. `auc_gap` is the AUC less that of the best member on the new patients."""
    rng = np.random.default_rng(seed)
    rows = []
    for patient_count, regime, prevalence, _ in product(patient_counts, REGIMES, PREVALENCES, range(repeat_count)):
        inner, test = simulate_cohort(REGIMES[regime], patient_count, prevalence, rng)
        best_index = compute_mean_fold_auc(test.log_odds, test.y_true, test.folds).argmax()
        predictions = [expit(test.log_odds[:, best_index]), *(d(inner, test.log_odds) for d in designs.values())]
        aucs = compute_mean_fold_auc(np.column_stack(predictions), test.y_true, test.folds)
        for design, probabilities, auc in zip([BEST_MEMBER, *designs], predictions, aucs, strict=True):
            brier = np.mean((probabilities - test.y_true) ** 2)
            rows.append((design, patient_count, regime, auc, auc - aucs[0], brier))
    return pd.DataFrame(rows, columns=["design", "patients", "regime", "auc", "auc_gap", "brier"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=25, help="cohorts per size, regime and prevalence")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    results = run_simulation(DESIGNS, PATIENT_COUNTS, arguments.repeats, arguments.seed)
    by_size = results[results.regime != "noise"].groupby(["design", "patients"], sort=False)
    tables = {
        "Mean AUC by patient count, without the regime 'noise'": by_size.auc.mean(),
        "5th percentile of the AUC less the best member's": by_size.auc_gap.quantile(0.05),
        "Mean Brier score": by_size.brier.mean(),
    }
    for patient_count, rows in results.groupby("patients"):
        tables[f"Mean AUC at {patient_count} patients"] = rows.groupby(["design", "regime"], sort=False).auc.mean()
    noise = results[results.regime == "noise"]
    tables["Mean Brier score in the regime 'noise'"] = noise.groupby(["design", "patients"], sort=False).brier.mean()
    for title, values in tables.items():
        print(f"{title}\n{values.unstack(sort=False).to_string(float_format='%.3f')}\n")


if __name__ == "__main__":
    main()
