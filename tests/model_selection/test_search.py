from typing import get_args

import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from tbpipe.model_selection.candidates import draw_candidates
from tbpipe.model_selection.classifiers import OnnxClassifier, get_score_column
from tbpipe.model_selection.export import convert_to_onnx
from tbpipe.model_selection.nested import get_out_of_fold, get_train_mask, nest_first_stage
from tbpipe.model_selection.search import compute_scores, fit_candidate, score_candidates
from tbpipe.model_selection.selection import compute_mean_fold_auc, cross_validate_selection
from tbpipe.model_selection.settings import Classifier, SelectionSettings, SweepSettings

SEED = 7


def make_cohort(scan_count=90):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(scan_count, 6)).astype("f4")
    y_true = (X[:, 0] + rng.normal(size=scan_count) > 0.3).astype("f4")
    return X, y_true, np.arange(scan_count) % 3


def draw_small_sweep(feature_count=6, **overrides):
    settings = {"draws": 4, "slow_draws": 2, "trees": (3, 8), "boosting_rounds": (2, 6)} | overrides
    return draw_candidates({"x": feature_count}, SweepSettings(**settings), seed=0)


def compute_nested_scores(candidates, X, y_true, folds):
    def predict_held_out(held_out):
        train_mask = get_train_mask(held_out, folds)
        return score_candidates(candidates, {"x": X}, y_true, train_mask, ~train_mask, SEED)

    return nest_first_stage(folds, predict_held_out)


def make_reference_estimator(candidate):
    parameters = dict(candidate.parameters)
    match candidate.classifier:
        case "svm":
            return SVC(class_weight="balanced", **parameters)
        case "knn":
            return KNeighborsClassifier(**parameters)
        case "forest":
            return RandomForestClassifier(random_state=SEED, **parameters)
        case "adaboost":
            tree = DecisionTreeClassifier(max_depth=parameters.pop("max_depth"))
            return AdaBoostClassifier(tree, random_state=SEED, **parameters)


def test_aucs_equal_scikit_learns_cross_val_score():
    X, y_true, folds = make_cohort(150)
    candidates = draw_small_sweep(draws=2, slow_draws=1)
    assert {candidate.classifier for candidate in candidates} == {"svm", "knn", "forest", "adaboost"}
    scores = get_out_of_fold(compute_nested_scores(candidates, X, y_true[:, None], folds), folds)[:, 0]
    expected = [
        cross_val_score(estimator, X, y_true, cv=PredefinedSplit(folds), scoring="roc_auc").mean()
        for estimator in map(make_reference_estimator, candidates)
    ]
    np.testing.assert_allclose(compute_mean_fold_auc(scores, y_true, folds), expected, atol=1e-9)


@pytest.mark.parametrize("classifier", ["forest", "adaboost"])
@pytest.mark.parametrize("dataset", ["noisy", "wide", "binary", "separable", "constant"])
def test_staged_scores_equal_those_of_separately_fitted_smaller_ensembles(classifier, dataset):
    X, y_true, folds = make_cohort()
    X = {
        "noisy": X,
        "wide": np.hstack([X, np.random.default_rng(1).normal(size=(90, 120))]),  # AdaBoost subsamples the features
        "binary": X > 0,
        "separable": np.column_stack([y_true, X]),  # AdaBoost stops after one tree
        "constant": np.zeros((90, 1)),
    }[dataset].astype("f4")
    y_true[::11] = np.nan
    if dataset == "constant":
        y_true = np.arange(90, dtype="f4") // 3 % 2  # balanced, so that AdaBoost's first tree fails
    train_mask = folds > 0
    candidates = draw_small_sweep(X.shape[1], classifiers=[classifier], trees=(1, 7, 3), boosting_rounds=(1, 12, 5))
    assert len({candidate.parameters["n_estimators"] for candidate in candidates}) == 3
    scores = score_candidates(candidates, {"x": X}, y_true[:, None], train_mask, ~train_mask, SEED)[:, 0]
    for candidate, staged_scores in zip(candidates, scores.T, strict=True):
        estimator = fit_candidate(candidate, X[train_mask], y_true[train_mask], SEED)
        expected = np.nan if estimator is None else estimator.predict_proba(X[~train_mask])[:, 1]
        np.testing.assert_allclose(staged_scores, expected, atol=1e-9, err_msg=candidate.describe())


def test_nested_auc_of_permuted_labels_is_at_chance_unlike_the_best_candidates():
    X, y_true, folds = make_cohort()
    rng = np.random.default_rng(1)
    y_permuted = np.column_stack([rng.permutation(y_true) for _ in range(28)])
    candidates = draw_small_sweep(classifiers=["svm", "knn"])
    scores = compute_nested_scores(candidates, X, y_permuted, folds)
    nested = cross_validate_selection(candidates, scores, y_permuted, folds, SelectionSettings())
    probabilities = get_out_of_fold(nested, folds)
    candidate_scores = get_out_of_fold(scores, folds)

    columns = list(enumerate(y_permuted.T))
    nested_aucs = [compute_mean_fold_auc(probabilities[:, [column]], y, folds)[0] for column, y in columns]
    max_aucs = [compute_mean_fold_auc(candidate_scores[:, column], y, folds).max() for column, y in columns]
    assert np.mean(nested_aucs) == pytest.approx(0.5, abs=0.05)
    assert np.mean(max_aucs) > 0.55


def test_fit_on_one_class_predicts_the_smoothed_prevalence():
    X, _, folds = make_cohort(30)
    y_true = ((folds == 0) & (np.arange(30) < 10)).astype("f4")[:, None]
    candidates = draw_small_sweep()
    scores = compute_nested_scores(candidates, X, y_true, folds)
    nested = cross_validate_selection(candidates, scores, y_true, folds, SelectionSettings())
    np.testing.assert_allclose(get_out_of_fold(nested, folds)[folds == 0], 1 / 22)
    assert np.isfinite(nested).all()


def test_rows_with_unknown_labels_are_excluded_from_the_fit():
    X, y_true, _ = make_cohort()
    candidate = draw_small_sweep()[0]
    partly_labeled = fit_candidate(candidate, X, np.where(np.arange(90) < 60, y_true, np.nan), SEED)
    labeled_only = fit_candidate(candidate, X[:60], y_true[:60], SEED)
    np.testing.assert_array_equal(compute_scores(partly_labeled, X), compute_scores(labeled_only, X))


@pytest.mark.parametrize("classifier", get_args(Classifier))
def test_onnx_scores_equal_the_fitted_estimators(classifier):
    X, y_true, _ = make_cohort()
    for candidate in draw_small_sweep(classifiers=[classifier])[:4]:
        estimator = fit_candidate(candidate, X[:60], y_true[:60], SEED)
        exported = OnnxClassifier(convert_to_onnx(estimator, X.shape[1]), get_score_column(candidate))
        np.testing.assert_allclose(exported.compute_scores(X[60:]), compute_scores(estimator, X[60:]), atol=1e-5)
