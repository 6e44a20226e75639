import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tbpipe.model_selection.calibration import Logistic
from tbpipe.model_selection.candidates import Candidate
from tbpipe.model_selection.selection import compute_mean_fold_auc, rank_candidates
from tbpipe.model_selection.settings import SelectionSettings


def select_indices(*rows, **settings):
    """Each row is (classifier, feature count, flexibility, AUC)."""
    candidates = [
        Candidate(classifier=kind, features=f"pca{size}", dimension=size, parameters={}, flexibility=flexibility)
        for kind, size, flexibility, _ in rows
    ]
    return rank_candidates(candidates, np.array([row[-1] for row in rows]), SelectionSettings(**settings))


def test_fewer_features_are_preferred_within_the_tolerance():
    assert select_indices(("svm", 50, 1, 0.80), ("svm", 3, 1, 0.785), most=1) == [1]
    assert select_indices(("svm", 50, 1, 0.80), ("svm", 3, 1, 0.775), most=1) == [0]


def test_only_the_most_regularized_within_the_tolerance_is_selected_per_classifier_and_feature_set():
    assert select_indices(("svm", 3, 10, 0.80), ("svm", 3, 1, 0.79), ("svm", 3, 0.1, 0.70)) == [1]


def test_papers_setting_prefers_fewer_neighbors():
    rows = ("knn", 3, 1 / 11, 0.80), ("knn", 3, 1 / 2, 0.785)
    assert select_indices(*rows) == [0]
    assert select_indices(*rows, fewer_neighbours_are_simpler=True) == [1]


def test_one_to_four_models_are_selected():
    assert select_indices(("svm", 3, 1, 0.9), ("knn", 3, 1, 0.7)) == [0]
    assert select_indices(*(("svm", size, 1, 0.8) for size in (50, 10, 5, 3, 1))) == [4, 3, 2, 1]


def test_mean_auc_skips_a_fold_without_positives():
    scores = np.array([[0.1], [0.9], [0.95], [0.99]])
    assert compute_mean_fold_auc(scores, np.array([0, 1, 0, 0.0]), np.array([0, 0, 1, 1])) == [1]


def test_calibration_never_reverses_a_ranking():
    scores = np.linspace(-1, 1, 140)[:, None]
    probabilities = Logistic.fit(scores, (np.arange(140) < 6).astype(float)).predict_proba(scores)
    assert (np.diff(probabilities) > 0).all()
    assert probabilities.mean() == pytest.approx(6 / 140, abs=0.01)


def test_calibration_on_many_scans_equals_logistic_regression():
    rng = np.random.default_rng(0)
    scores = rng.normal(3, 2, (4000, 2))
    y_true = (scores @ [1, -0.5] + rng.logistic(size=4000) > 1).astype(float)
    expected = LogisticRegression(alpha=1e-6).fit(scores, y_true).predict_proba(scores)[:, 1]
    actual = Logistic.fit(scores, y_true, unconstrained_count=1).predict_proba(scores)
    np.testing.assert_allclose(actual, expected, atol=0.005)
