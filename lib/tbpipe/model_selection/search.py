"""Fitting a sweep's candidates with scikit-learn, and scoring held-out scans with them."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from numpy.typing import NDArray
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from tbpipe.model_selection.candidates import Candidate
from tbpipe.model_selection.encoding import Encoding
from tbpipe.model_selection.nested import Folds, RowMask, has_both_classes
from tbpipe.model_selection.settings import EncodingSettings

BAGGED_FOREST_COUNT = 4
BAGGED_SAMPLE_FRACTION = 0.7
MAX_BOOSTED_FEATURES = 100
"""The number of features that one of AdaBoost's splits considers, which bounds its cost on wide tables."""


def make_estimator(candidate: Candidate, sample_count: int, seed: int) -> Any:
    """Return the candidate as an unfitted scikit-learn classifier, for `sample_count` training scans."""
    parameters: dict[str, Any] = dict(candidate.parameters)
    match candidate.classifier:
        case "svm":
            return SVC(class_weight="balanced", **parameters)
        case "knn":
            neighbor_count = min(parameters.pop("n_neighbors"), sample_count)
            return KNeighborsClassifier(neighbor_count, algorithm="brute", **parameters)
        case "forest":
            return RandomForestClassifier(random_state=seed, **parameters)
        case "bagged_forests":
            forest = RandomForestClassifier(**parameters)
            max_samples = max(round(BAGGED_SAMPLE_FRACTION * sample_count), 2)
            return BaggingClassifier(
                forest, BAGGED_FOREST_COUNT, max_samples=max_samples, bootstrap=False, random_state=seed
            )
        case "adaboost":
            max_features = MAX_BOOSTED_FEATURES if candidate.dimension > MAX_BOOSTED_FEATURES else None
            tree = DecisionTreeClassifier(max_depth=parameters.pop("max_depth"), max_features=max_features)
            return AdaBoostClassifier(tree, random_state=seed, **parameters)
        case "mlp":
            return MLPClassifier(solver="lbfgs", max_iter=100, random_state=seed, **parameters)


def fit_candidate(candidate: Candidate, X: NDArray[np.float32], y_true: NDArray[np.floating], seed: int) -> Any:
    """Fit on the rows whose label is not NaN. Return None if nothing can be learned from them."""
    if not has_both_classes(y_true):
        return None
    is_labeled = ~np.isnan(y_true)
    estimator = make_estimator(candidate, int(is_labeled.sum()), seed)
    with warnings.catch_warnings(), sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
        warnings.simplefilter("ignore", ConvergenceWarning)  # the iteration limit is part of the regularization
        warnings.filterwarnings("ignore", "Using the fractional value|The number of samples")
        try:
            return estimator.fit(X[is_labeled], y_true[is_labeled].astype(int))
        except ValueError as error:
            if "worse than random" in str(error):  # AdaBoost's first tree found no split
                return None
            raise


def compute_scores(estimator: Any, X: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return uncalibrated scores that are higher for the positive class."""
    return estimator.predict_proba(X)[:, 1] if hasattr(estimator, "predict_proba") else estimator.decision_function(X)


def score_candidates(
    candidates: Sequence[Candidate],
    feature_sets: Mapping[str, NDArray[np.float32]],
    y_true: NDArray[np.floating],
    train_mask: RowMask,
    test_mask: RowMask,
    seed: int,
) -> NDArray[np.float64]:
    """Fit every candidate on the rows `train_mask`, and score the rows `test_mask`.

    The result has shape (test scan, column of `y_true`, candidate), with NaN where nothing could be learned.
    """
    scores = np.full((test_mask.sum(), y_true.shape[1], len(candidates)), np.nan)
    for indices in _group_by_shared_fit(candidates):
        sizes = np.array([_get_ensemble_size(candidates[index]) for index in indices])
        largest = candidates[indices[sizes.argmax()]]
        X = feature_sets[largest.features]
        for column in range(y_true.shape[1]):
            estimator = fit_candidate(largest, X[train_mask], y_true[train_mask, column], seed)
            if estimator is not None:
                scores[:, column, indices] = _compute_staged_scores(estimator, X[test_mask], sizes).T
    return scores


def encode_and_score(
    candidates: Sequence[Candidate],
    table: pd.DataFrame,
    settings: EncodingSettings,
    y_true: NDArray[np.floating],
    train_mask: RowMask,
    test_mask: RowMask,
    seed: int,
) -> NDArray[np.float64]:
    """Call `score_candidates` on `table`, with an encoding that is fitted on the rows `train_mask`."""
    feature_sets = Encoding.fit(table[train_mask], settings).transform(table)
    return score_candidates(candidates, feature_sets, y_true, train_mask, test_mask, seed)


def score_out_of_fold(
    candidates: Sequence[Candidate],
    table: pd.DataFrame,
    settings: EncodingSettings,
    y_true: NDArray[np.floating],
    folds: Folds,
    seed: int,
) -> NDArray[np.float64]:
    """Cross-validate every candidate. The result has shape (scan, column of `y_true`, candidate)."""
    scores = np.empty((*y_true.shape, len(candidates)))
    for fold in np.unique(folds):
        test_mask = folds == fold
        scores[test_mask] = encode_and_score(candidates, table, settings, y_true, ~test_mask, test_mask, seed)
    return scores


def _group_by_shared_fit(candidates: Sequence[Candidate]) -> list[list[int]]:
    """Group the indices of candidates that differ only in `n_estimators`."""
    groups = defaultdict(list)
    for index, candidate in enumerate(candidates):
        other_parameters = [item for item in candidate.parameters.items() if item[0] != "n_estimators"]
        groups[candidate.classifier, candidate.features, *other_parameters].append(index)
    return list(groups.values())


def _compute_staged_scores(estimator: Any, X: NDArray[np.float32], sizes: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the (size, scan) scores of the first trees. With one seed, those equal a smaller ensemble."""
    with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
        if isinstance(estimator, RandomForestClassifier):
            votes = [tree.predict_proba(X, check_input=False)[:, 1] for tree in estimator.estimators_]
            return np.cumsum(votes, axis=0)[sizes - 1] / sizes[:, None]
        if isinstance(estimator, AdaBoostClassifier):
            # Boosting stops early at a perfect tree.
            stages = np.array(list(estimator.staged_predict_proba(X)))[..., 1]
            return stages[np.minimum(sizes, len(stages)) - 1]
        return compute_scores(estimator, X)[None]


def _get_ensemble_size(candidate: Candidate) -> int:
    return int(candidate.parameters["n_estimators"]) if candidate.classifier in ("forest", "adaboost") else 1
