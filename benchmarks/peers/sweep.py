"""A nested sweep for one target and one feature set, with the candidates of preset `full`."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import PredefinedSplit, RandomizedSearchCV
from sklearn.pipeline import Pipeline

from benchmarks.peers.timing import Row, Setup, time_interleaved
from tbpipe.model_selection.candidates import Candidate, draw_candidates
from tbpipe.model_selection.nested import HeldOut, get_train_mask, nest_first_stage
from tbpipe.model_selection.search import make_estimator, score_candidates
from tbpipe.model_selection.selection import compute_mean_fold_auc
from tbpipe.model_selection.settings import SweepSettings

SCAN_COUNT = 218
SEED = 0
FOLDS = np.arange(SCAN_COUNT) % 5


def run_comparison(_: Setup) -> Iterator[Row]:
    rng = np.random.default_rng(SEED)
    for dimension in (10, 220):
        X = rng.standard_normal((SCAN_COUNT, dimension), dtype=np.float32)
        y_true = (X[:, :3].sum(1) + 2 * rng.standard_normal(SCAN_COUNT) > 1).astype(np.float32)
        candidates = draw_candidates({"x": dimension}, SweepSettings(), SEED)
        searches = (partial(search, candidates, X, y_true) for search in (_search_with_tbpipe, _search_with_sklearn))
        ours, peer = time_interleaved(*searches, round_count=1)
        difference = np.abs(ours.result - peer.result).max()
        workload = f"nested sweep: {len(candidates)} candidates, {SCAN_COUNT} scans, {dimension} features"
        agreement = f"AUCs within {difference:.0e}"
        yield Row(workload, "RandomizedSearchCV", peer.seconds, ours.seconds, agreement, difference < 1e-3)


def _search_with_tbpipe(candidates: Sequence[Candidate], X: NDArray, y_true: NDArray) -> NDArray:
    """Return the inner AUCs that selection uses, with shape (outer fold, candidate)."""

    def predict_held_out(held_out: HeldOut) -> NDArray:
        train_mask = get_train_mask(held_out, FOLDS)
        return score_candidates(candidates, {"x": X}, y_true[:, None], train_mask, ~train_mask, SEED)[:, 0]

    aucs = []
    for outer_fold, scores in enumerate(nest_first_stage(FOLDS, predict_held_out)):
        train_mask = outer_fold != FOLDS
        aucs.append(compute_mean_fold_auc(scores[train_mask], y_true[train_mask], FOLDS[train_mask]))
    return np.array(aucs)


def _search_with_sklearn(candidates: Sequence[Candidate], X: NDArray, y_true: NDArray) -> NDArray:
    estimators = [make_estimator(candidate, SCAN_COUNT, SEED) for candidate in candidates]
    aucs = []
    for outer_fold in np.unique(FOLDS):
        train_mask = outer_fold != FOLDS
        search = RandomizedSearchCV(
            Pipeline([("model", estimators[0])]),
            {"model": estimators},
            n_iter=len(estimators),
            scoring="roc_auc",
            cv=PredefinedSplit(FOLDS[train_mask]),
        ).fit(X[train_mask], y_true[train_mask])
        search.score(X[~train_mask], y_true[~train_mask])
        order = [estimators.index(parameters["model"]) for parameters in search.cv_results_["params"]]
        aucs.append(search.cv_results_["mean_test_score"][np.argsort(order)])
    return np.array(aucs)
