"""Score several methods' predictions for one set of scans on the same bootstrap resamples of its patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tbpipe.model_selection.nested import Folds, RowMask
from tbpipe.reporting import metrics
from tbpipe.reporting.bootstrap import (
    Estimate,
    Interval,
    Reduction,
    average_defined_estimates,
    combine_estimates,
    resample_patients,
)
from tbpipe.reporting.decisions import Predictions
from tbpipe.study.label_checks import MIN_RELIABLE_PATIENTS
from tbpipe.study.targets import UNKNOWN, Labels, get_probability_columns, get_target_columns

CV = "cv"
# Target names contain no spaces, so the summary names cannot collide with them.
MEAN_OF_ALL = "mean of all"
MEAN_OF_FINDINGS = "mean of findings"
MIN_OF_FINDINGS = "least of findings"


@dataclass(frozen=True, eq=False)
class ScoredScans:
    """A set of scans with their labels.

    Attributes
    ----------
    name : str
        The value of the leaderboard's ``set`` column: "cv", "test" or "external".
    scans, patients : sequence of str
        The scan id and the patient id of each scan.
    labels : Labels
        One row per scan.
    folds : int ndarray of shape (scan_count,), optional
        The fold indices, for cross-validation. The AUC then pairs only scans of the same fold.
    """

    name: str
    scans: Sequence[str]
    patients: Sequence[str]
    labels: Labels
    folds: Folds | None = None


@dataclass(frozen=True)
class Summary:
    """An aggregate of the AUCs of several targets."""

    targets: Sequence[str]
    reduction: Reduction


class Evaluation:
    """The metrics of several methods on one set of scans, with paired bootstrap intervals.

    Parameters
    ----------
    scans : ScoredScans
        The scans and their labels.
    predictions : mapping of str to Predictions
        By method name, with the scans in the order of `scans`.
    resample_count : int
        The number of bootstrap resamples of patients.
    seed : int
        The seed of the resampling.

    Attributes
    ----------
    binary_labels : dict of str to ndarray of shape (scan_count,)
        The binary labels for each probability column: 1, 0, or NaN if unknown.
    classes : dict of str to int ndarray of shape (scan_count,)
        The class indices for each target, or `UNKNOWN`.
    weights : ndarray of shape (scan_count, 1 + resample_count)
        The sample weights of the original cohort and of each resample.
    """

    def __init__(
        self, scans: ScoredScans, predictions: Mapping[str, Predictions], resample_count: int = 2000, seed: int = 0
    ) -> None:
        self.scans = scans
        self.predictions = predictions
        self.name = scans.name
        self.seed = seed
        self.targets = scans.labels.targets
        self.binary_labels = dict(zip(get_probability_columns(self.targets), scans.labels.binary.T, strict=True))
        self.classes = dict(zip(self.targets, scans.labels.classes.T, strict=True))
        self.patient_indices = np.unique(scans.patients, return_inverse=True)[1]
        self.folds = np.zeros(len(scans.scans), dtype=np.int64) if scans.folds is None else scans.folds
        self.weights = resample_patients(self.patient_indices, resample_count, seed)
        self._auc_cache: dict[tuple[str, str], Estimate] = {}

    def has_predictions(self, method: str, name: str) -> bool:
        """Check whether a method predicts a column, a target, or all targets of a summary.

        Parameters
        ----------
        method : str
            A key of `predictions`.
        name : str
            A probability column, a target or a key of `summaries`.

        Returns
        -------
        bool
        """
        if name in self.summaries:
            return all(self.has_predictions(method, target) for target in self.summaries[name].targets)
        columns = get_target_columns(name, self.targets[name]) if name in self.targets else [name]
        return all(column in self.predictions[method].probabilities for column in columns)

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """The aggregates over the scorable targets, by name. The findings are the binary targets."""
        scorable_targets = [name for name in self.targets if self.is_scorable(name)]
        findings = [name for name in scorable_targets if self.targets[name].kind == "binary"]
        summaries = {
            MEAN_OF_ALL: Summary(scorable_targets, np.mean),
            MEAN_OF_FINDINGS: Summary(findings, np.mean),
            MIN_OF_FINDINGS: Summary(findings, np.min),
        }
        return {name: summary for name, summary in summaries.items() if summary.targets}

    def is_scorable(self, target: str) -> bool:
        """Check whether any method predicts a target and any fold contains two of its classes.

        Parameters
        ----------
        target : str
            The target's name.

        Returns
        -------
        bool
        """
        return any(
            any(column in predictions.probabilities for predictions in self.predictions.values())
            and len(
                np.intersect1d(self.folds[self.binary_labels[column] == 1], self.folds[self.binary_labels[column] == 0])
            )
            for column in get_target_columns(target, self.targets[target])
        )

    def compute_auc(self, method: str, name: str) -> Estimate:
        """Compute a method's ROC AUC. The result is cached.

        Parameters
        ----------
        method : str
            A key of `predictions`.
        name : str
            A probability column, a target or a key of `summaries`.

        Returns
        -------
        Estimate
            For a multi-class target, the mean of the one-vs-rest AUCs of its classes.
        """
        if (method, name) not in self._auc_cache:
            if name in self.summaries:
                summary = self.summaries[name]
                estimate = combine_estimates(
                    [self.compute_auc(method, target) for target in summary.targets], summary.reduction
                )
            elif name in self.binary_labels:
                estimate = self.compute_column_auc(self.predictions[method].probabilities[name], name)
            else:
                columns = get_target_columns(name, self.targets[name])
                estimate = average_defined_estimates([self.compute_auc(method, column) for column in columns])
            self._auc_cache[method, name] = estimate
        return self._auc_cache[method, name]

    def compute_column_auc(
        self, scores: metrics.Scores, column: str, groups: NDArray[np.int64] | None = None
    ) -> Estimate:
        """Compute the ROC AUC of arbitrary scores against the labels of one column.

        Parameters
        ----------
        scores : ndarray of shape (scan_count,)
            Higher for scans that are more likely positive.
        column : str
            A probability column.
        groups : int ndarray of shape (scan_count,), optional
            Group indices. Only scans of the same group are paired, and scans with a negative index are excluded.

        Returns
        -------
        Estimate
        """
        y_true = self.binary_labels[column]
        strata = self.folds
        if groups is not None:
            y_true = np.where(groups < 0, np.nan, y_true)
            strata = groups * (strata.max() + 1) + strata
        is_reliable = min(self.count_patients(y_true == 1), self.count_patients(y_true == 0)) >= MIN_RELIABLE_PATIENTS
        return Estimate(metrics.compute_auc(scores, y_true, strata, self.weights), is_reliable)

    def count_patients(self, scan_mask: RowMask) -> int:
        """Count the distinct patients among the selected scans.

        Parameters
        ----------
        scan_mask : bool ndarray of shape (scan_count,)

        Returns
        -------
        int
        """
        return len(np.unique(self.patient_indices[scan_mask]))

    def rank_methods(self, name: str) -> list[str]:
        """Sort the methods by descending AUC.

        Parameters
        ----------
        name : str
            A probability column, a target or a summary.

        Returns
        -------
        list of str
            The methods whose AUC for `name` is defined. Empty if `name` is unknown.
        """
        if name not in self.summaries and name not in self.targets and name not in self.binary_labels:
            return []
        methods = [
            method
            for method in self.predictions
            if self.has_predictions(method, name) and self.compute_auc(method, name).is_defined
        ]
        return sorted(methods, key=lambda method: -self.compute_auc(method, name).value)

    def compute_rates(self, method: str, column: str) -> dict[str, Interval]:
        """Compute the threshold-dependent metrics of a method's predicted labels.

        Parameters
        ----------
        method : str
            A key of `predictions`.
        column : str
            A probability column.

        Returns
        -------
        dict of str to Interval
            With the keys "accuracy", "sensitivity", "specificity", "ppv" and "npv".
        """
        y_true = self.binary_labels[column]
        y_pred = self.predictions[method].predicted_labels[column]
        is_labeled = ~np.isnan(y_true)
        scan_masks = {
            "accuracy": is_labeled,
            "sensitivity": y_true == 1,
            "specificity": y_true == 0,
            "ppv": is_labeled & y_pred,
            "npv": is_labeled & ~y_pred,
        }
        return {name: self._compute_proportion(y_pred == y_true, scan_mask) for name, scan_mask in scan_masks.items()}

    def predict_classes(self, method: str, target: str) -> NDArray[np.int64] | None:
        """Return the most probable class of a multi-class target, or the derived grade of an ordinal one.

        Parameters
        ----------
        method, target : str
            The names of the method and the target.

        Returns
        -------
        int ndarray of shape (scan_count,) or None
            Class indices. None for a binary target, and if no grades were derived.
        """
        predictions = self.predictions[method]
        if self.targets[target].kind == "multiclass":
            columns = get_target_columns(target, self.targets[target])
            return np.argmax([predictions.probabilities[column] for column in columns], axis=0)
        return predictions.grades.get(target)

    def compute_class_accuracy(self, method: str, target: str) -> Interval:
        """Compute the accuracy of `predict_classes` over the labeled scans.

        Parameters
        ----------
        method, target : str
            The names of the method and the target.

        Returns
        -------
        Interval
        """
        true_classes = self.classes[target]
        return self._compute_proportion(self.predict_classes(method, target) == true_classes, true_classes != UNKNOWN)

    def compute_agreement(self, method: str, target: str) -> tuple[NDArray[np.int64], Interval] | None:
        """Compute the confusion matrix and Cohen's kappa of `predict_classes`, or return None if that does.

        Parameters
        ----------
        method, target : str
            The names of the method and the target.

        Returns
        -------
        matrix : int ndarray of shape (class_count, class_count)
            With true classes as rows and predicted classes as columns.
        kappa : Interval
            With quadratic weights for an ordinal target.
        """
        predicted_classes = self.predict_classes(method, target)
        if predicted_classes is None:
            return None
        class_count = len(self.targets[target].classes)
        matrices = metrics.compute_confusion_matrices(
            self.classes[target], predicted_classes, class_count, self.weights
        )
        kappa = metrics.compute_kappa(matrices, is_ordinal=self.targets[target].kind == "ordinal")
        return matrices[..., 0].astype(np.int64), kappa.interval

    def _compute_proportion(self, is_correct: RowMask, scan_mask: RowMask) -> Interval:
        return metrics.compute_wilson_interval(is_correct, scan_mask, self.patient_indices, self.weights)
