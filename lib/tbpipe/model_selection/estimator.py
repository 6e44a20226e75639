"""The sweep as a scikit-learn classifier, for users' own tables and pipelines."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tbpipe.model_selection.candidates import draw_candidates
from tbpipe.model_selection.encoding import Encoding
from tbpipe.model_selection.search import compute_scores, fit_candidate, score_out_of_fold
from tbpipe.model_selection.selection import select_models
from tbpipe.model_selection.settings import EncodingSettings, SelectionSettings, SweepSettings


class SweepClassifier(ClassifierMixin, BaseEstimator):
    """A binary classifier that sweeps SVMs, kNN, forests and AdaBoost, and averages the few that it selects.

    `fit` cross-validates only to select. Score the result on other samples, or with `cross_val_score`.

    Parameters
    ----------
    pca_components : tuple of int
        For each entry, the first that many principal components are a further feature set.
    sweep, selection : dict, optional
        The config's sections of these names.
    folds : int
        The number of folds for selection.
    seed : int
        The seed of the folds, the candidates and their fits.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    selection_ : Selection
        The selected candidates and their calibration.
    estimators_ : list
        The fitted scikit-learn classifier of each selected candidate.
    """

    def __init__(
        self,
        pca_components: tuple[int, ...] = (),
        sweep: dict[str, Any] | None = None,
        selection: dict[str, Any] | None = None,
        folds: int = 5,
        seed: int = 0,
    ) -> None:
        self.pca_components = pca_components
        self.sweep = sweep
        self.selection = selection
        self.folds = folds
        self.seed = seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Select candidates by cross-validation, and fit them on all rows.

        Parameters
        ----------
        X : array-like of shape (sample_count, feature_count)
            Numbers, with NaN for missing values.
        y : array-like of shape (sample_count,)
            Two classes.
        groups : array-like of shape (sample_count,), optional
            Each row's patient. A patient's rows stay in one fold.
        """
        values, labels = validate_data(self, X, y, ensure_all_finite="allow-nan")
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("SweepClassifier needs two classes, but y has only 1 class.")
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(self.classes_)} classes: use OneVsRestClassifier."
            )
        table = _make_table(values)
        y_true = class_indices.astype(np.float32)
        encoding_settings = EncodingSettings(name="features", pca_components=self.pca_components)
        self.encoding_ = Encoding.fit(table, encoding_settings)
        feature_sets = self.encoding_.transform(table)
        sweep = SweepSettings.parse(self.sweep or {}, "SweepClassifier", "sweep")
        candidates = draw_candidates({name: X.shape[1] for name, X in feature_sets.items()}, sweep, self.seed)

        folds = np.zeros(len(table), dtype=np.int64)
        splitter = StratifiedGroupKFold(self.folds, shuffle=True, random_state=self.seed)
        splits = splitter.split(table, class_indices, table.index if groups is None else groups)
        for fold, (_, test_rows) in enumerate(splits):
            folds[test_rows] = fold
        scores = score_out_of_fold(candidates, table, encoding_settings, y_true[:, None], folds, self.seed)[:, 0]

        selection = SelectionSettings.parse(self.selection or {}, "SweepClassifier", "selection")
        self.selection_ = select_models(candidates, scores, y_true, folds, selection)
        self.estimators_ = [
            fit_candidate(model.candidate, feature_sets[model.candidate.features], y_true, self.seed)
            for model in self.selection_.choices
        ]
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the probabilities of `classes_`, with shape (sample_count, 2)."""
        check_is_fitted(self)
        values = validate_data(self, X, reset=False, ensure_all_finite="allow-nan")
        feature_sets = self.encoding_.transform(_make_table(values))
        scores = np.full((len(values), len(self.estimators_)), np.nan)
        for rank, (model, estimator) in enumerate(zip(self.selection_.choices, self.estimators_, strict=True)):
            if estimator is not None:
                scores[:, rank] = compute_scores(estimator, feature_sets[model.candidate.features])
        probabilities = self.selection_.predict_proba(scores)
        return np.column_stack([1 - probabilities, probabilities])

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the more probable of `classes_` for each row."""
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]


def _make_table(values: NDArray) -> pd.DataFrame:
    return pd.DataFrame(values).rename(columns=str)
