"""AUCs within sites and other groups of scans, and the AUC of the group itself as a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbpipe.model_selection.nested import compute_smoothed_prevalence
from tbpipe.reporting.bootstrap import Estimate, average_defined_estimates
from tbpipe.reporting.evaluation import Evaluation
from tbpipe.reporting.metrics import BinaryLabels, Scores
from tbpipe.study.targets import get_target_columns

MISSING_LEVEL = "(not given)"
MAX_NUMERIC_LEVELS = 8
"""A numeric column with more distinct values is binned into tertiles."""


@dataclass(frozen=True)
class Grouping:
    """A categorical encoding of one sample sheet column."""

    levels: Sequence[str]
    level_indices: Mapping[str, int]
    """The index into `levels`, by scan id."""

    @classmethod
    def from_values(cls, values: Mapping[str, str], bin_numbers: bool) -> Self:
        """Encode `values`, which are keyed by scan id. If `bin_numbers` is false, numbers are always categories."""
        texts = pd.Series(values, dtype=object).replace("", None)
        numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").replace([np.inf, -np.inf], np.nan)
        if bin_numbers and numbers.count() == texts.count() and numbers.nunique() > MAX_NUMERIC_LEVELS:
            tertiles = numbers.groupby(pd.qcut(numbers, 3, labels=False, duplicates="drop"))
            levels = [f"{tertile.min():g} to {tertile.max():g}" for _, tertile in tertiles]
            texts = tertiles.ngroup().map(dict(enumerate(levels)))
        else:
            levels = sorted(texts.dropna().unique())
        levels += [MISSING_LEVEL] * bool(texts.isna().any())
        indices = {level: index for index, level in enumerate(levels)}
        return cls(levels, {str(scan_id): indices[text] for scan_id, text in texts.fillna(MISSING_LEVEL).items()})

    def get_group_indices(self, evaluation: Evaluation) -> NDArray[np.int64]:
        """Return the level index of each scan of `evaluation`, or -1 for a scan that is not in `level_indices`."""
        return np.array([self.level_indices.get(scan_id, -1) for scan_id in evaluation.scans.scans], dtype=np.int64)


def compute_within_group_auc(evaluation: Evaluation, method: str, target: str, groups: NDArray[np.int64]) -> Estimate:
    """Compute the AUC over pairs of scans from the same group, which recognizing the group cannot increase."""
    probabilities = evaluation.predictions[method].probabilities
    columns = get_target_columns(target, evaluation.targets[target])
    return average_defined_estimates(
        [evaluation.compute_column_auc(probabilities[column], column, groups) for column in columns]
    )


def compute_group_only_auc(
    evaluation: Evaluation, target: str, grouping: Grouping, train_evaluation: Evaluation | None
) -> Estimate:
    """Compute the AUC of a baseline that scores each scan with its group's prevalence in the training scans.

    If `train_evaluation` is `evaluation`, the prevalences are fitted out of fold, as a method is. If it is None, they
    are fitted on the scored scans themselves, which biases the AUC upward.
    """
    source = train_evaluation or evaluation
    train_groups = grouping.get_group_indices(source)
    test_groups = grouping.get_group_indices(evaluation)
    estimates = []
    for column in get_target_columns(target, evaluation.targets[target]):
        y_train = source.binary_labels[column]
        if evaluation is train_evaluation:
            scores: Scores = np.empty(len(test_groups))
            for fold in np.unique(evaluation.folds):
                test_mask = evaluation.folds == fold
                scores[test_mask] = _predict_prevalences(
                    y_train[~test_mask], train_groups[~test_mask], test_groups[test_mask]
                )
        else:
            scores = _predict_prevalences(y_train, train_groups, test_groups)
        estimates.append(evaluation.compute_column_auc(scores, column))
    return average_defined_estimates(estimates)


def _predict_prevalences(
    y_train: BinaryLabels, train_groups: NDArray[np.int64], test_groups: NDArray[np.int64]
) -> Scores:
    """Return each test scan's group prevalence, shrunk toward the overall prevalence with a pseudocount of 2.

    A group without training scans gets the overall prevalence.
    """
    prior = compute_smoothed_prevalence(y_train)
    labels_by_group = {group: y_train[(train_groups == group) & ~np.isnan(y_train)] for group in np.unique(test_groups)}
    prevalences = {
        group: (labels.sum(dtype=float) + 2 * prior) / (len(labels) + 2) for group, labels in labels_by_group.items()
    }
    return np.array([prevalences[group] for group in test_groups])
