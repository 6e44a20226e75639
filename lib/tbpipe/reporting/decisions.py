"""Convert probabilities to predicted labels and grades. No threshold is fitted on the labels that it is scored on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tbpipe.model_selection.nested import Folds, get_out_of_fold, has_both_classes
from tbpipe.reporting.metrics import BinaryLabels, Scores
from tbpipe.study.targets import UNKNOWN, Labels, Target, get_probability_columns

ScoresByColumn = Mapping[str, Scores]
"""An array of shape (scan_count,) for each probability column."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """One method's predictions for one set of scans. They may cover a subset of the targets.

    Attributes
    ----------
    probabilities : mapping of str to ndarray of shape (scan_count,)
        By probability column.
    thresholds : mapping of str to float
        The saved model's decision threshold for each column.
    predicted_labels : mapping of str to bool ndarray of shape (scan_count,)
        The predicted labels for each column.
    grades : mapping of str to int ndarray of shape (scan_count,)
        The predicted grades for each ordinal target, as indices into its classes.
    """

    probabilities: ScoresByColumn
    thresholds: Mapping[str, float]
    predicted_labels: Mapping[str, NDArray[np.bool_]]
    grades: Mapping[str, NDArray[np.int64]] = field(default_factory=dict)

    @classmethod
    def at_thresholds(cls, probabilities: ScoresByColumn, thresholds: Mapping[str, float]) -> Self:
        """Create predictions in which a scan is positive if its probability is at or above the threshold.

        Parameters
        ----------
        probabilities : mapping of str to ndarray of shape (scan_count,)
            By probability column.
        thresholds : mapping of str to float
            A threshold for each key of `probabilities`.

        Returns
        -------
        Predictions
            With empty `grades`.
        """
        y_pred = {column: values.astype(float) >= thresholds[column] for column, values in probabilities.items()}
        return cls(probabilities, thresholds, y_pred)


def predict_labels(
    probabilities: ScoresByColumn, train_probabilities: ScoresByColumn, train_labels: Labels
) -> Predictions:
    """Fit thresholds and cut points on `train_probabilities` and `train_labels`, and apply them to `probabilities`."""
    y_train = dict(zip(get_probability_columns(train_labels.targets), train_labels.binary.T, strict=True))
    thresholds = {column: find_best_threshold(train_probabilities[column], y_train[column]) for column in probabilities}
    grades = {
        name: _predict_grades(probabilities[name], train_probabilities[name], train_classes, target)
        for (name, target), train_classes in zip(train_labels.targets.items(), train_labels.classes.T, strict=True)
        if target.kind == "ordinal" and name in probabilities
    }
    return Predictions(
        probabilities, thresholds, Predictions.at_thresholds(probabilities, thresholds).predicted_labels, grades
    )


def predict_labels_out_of_fold(nested_probabilities: ScoresByColumn, labels: Labels, folds: Folds) -> Predictions:
    """Predict each fold's labels with thresholds that are fitted on the inner predictions for the other folds.

    The arrays in `nested_probabilities` have the shape (outer_fold_count, scan_count).
    """
    probabilities = {column: get_out_of_fold(values, folds) for column, values in nested_probabilities.items()}
    fold_results = [
        predict_labels(
            probabilities,
            {column: values[fold, folds != fold] for column, values in nested_probabilities.items()},
            labels[folds != fold],
        )
        for fold in range(folds.max() + 1)
    ]
    final_result = predict_labels(probabilities, probabilities, labels)
    y_pred = {
        column: get_out_of_fold(np.stack([result.predicted_labels[column] for result in fold_results]), folds)
        for column in final_result.predicted_labels
    }
    grades = {
        name: get_out_of_fold(np.stack([result.grades[name] for result in fold_results]), folds)
        for name in final_result.grades
    }
    return Predictions(probabilities, final_result.thresholds, y_pred, grades)


def find_best_threshold(scores: Scores, y_true: BinaryLabels) -> float:
    """Return the midpoint between two adjacent scores that maximizes sensitivity plus specificity (Youden's J)."""
    unique_scores = np.unique(scores[~np.isnan(y_true)]).astype(float)
    if not has_both_classes(y_true) or len(unique_scores) < 2:
        return 0.5
    candidates = (unique_scores[1:] + unique_scores[:-1]) / 2
    positives, negatives = (np.sort(scores[y_true == label]) for label in (1, 0))
    true_negative_counts = np.searchsorted(negatives, candidates)
    false_negative_counts = np.searchsorted(positives, candidates)
    # Scaled to integers, so that equally good thresholds tie exactly and the middle one is selected.
    scaled_youden_j = true_negative_counts * len(positives) - false_negative_counts * len(negatives)
    best_indices = np.flatnonzero(scaled_youden_j == scaled_youden_j.max())
    return float(candidates[best_indices[len(best_indices) // 2]])


def _predict_grades(
    scores: Scores, train_scores: Scores, train_classes: NDArray[np.int64], target: Target
) -> NDArray[np.int64]:
    """Bin `scores` at the quantiles of `train_scores` that reproduce the grade frequencies in `train_classes`.

    Grades have to be derived, since methods output only P(positive).
    """
    is_positive = target.membership[:, 0]
    class_indices = np.arange(len(is_positive))[:: -1 if is_positive[0] else 1]
    ascending_classes = class_indices[np.argsort(is_positive[class_indices], kind="stable")]
    is_labeled = train_classes != UNKNOWN
    if not is_labeled.any():
        return np.full(len(scores), ascending_classes[0])
    counts = np.bincount(train_classes[is_labeled], minlength=len(is_positive))[ascending_classes]
    is_present = counts > 0
    cut_points = np.quantile(train_scores[is_labeled], np.cumsum(counts[is_present])[:-1] / is_labeled.sum())
    return ascending_classes[is_present][np.searchsorted(cut_points, scores)]
