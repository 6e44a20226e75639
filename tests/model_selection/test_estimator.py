import numpy as np
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from tbpipe import SweepClassifier


@parametrize_with_checks([SweepClassifier(sweep={"classifiers": ["svm"], "draws": 1}, folds=2)])
def test_sweep_classifier_passes_the_estimator_checks(estimator, check):
    check(estimator)


def test_sweep_classifier_learns_string_labels_despite_missing_values():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 6)).astype("f4")
    labels = np.where(X[:, 0] + rng.normal(size=150) > 0.3, "severe", "mild")
    X[::9, 1] = np.nan
    classifier = SweepClassifier(pca_components=(2,), sweep={"classifiers": ["svm", "knn"], "draws": 3}, folds=3)
    assert cross_val_score(classifier, X, labels, cv=3, scoring="roc_auc").mean() > 0.75
    assert classifier.fit(X, labels).predict(np.outer([3, -3], np.eye(6)[0])).tolist() == ["severe", "mild"]
