"""Selecting a few of a sweep's candidates for each probability column, and averaging them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tbpipe.model_selection.calibration import Logistic
from tbpipe.model_selection.candidates import Candidate
from tbpipe.model_selection.nested import (
    Folds,
    HeldOut,
    RowMask,
    compute_smoothed_prevalence,
    has_both_classes,
    nest_later_stage,
)
from tbpipe.model_selection.settings import SelectionSettings
from tbpipe.settings import Settings

ONE_CLASS_DESCRIPTION = "the prevalence, since only one class was seen"


class SelectedModel(Settings):
    index: int
    candidate: Candidate
    calibration: Logistic


class Selection(Settings):
    choices: tuple[SelectedModel, ...]
    prevalence: float
    """The prediction of a model that had nothing to learn from."""

    @property
    def indices(self) -> list[int]:
        return [model.index for model in self.choices]

    def predict_proba(self, scores: NDArray[np.floating]) -> NDArray[np.float64]:
        """Return the mean calibrated probability, from `scores` of shape (scan, selected model)."""
        if not self.choices:
            return np.full(len(scores), self.prevalence)
        probabilities = [model.calibration.predict_proba(scores[:, [i]]) for i, model in enumerate(self.choices)]
        return np.nan_to_num(probabilities, nan=self.prevalence).mean(0)

    def describe(self) -> str:
        return ";\n".join(model.candidate.describe() for model in self.choices) or ONE_CLASS_DESCRIPTION


def cross_validate_selection(
    candidates: Sequence[Candidate],
    nested_scores: NDArray[np.floating],
    y_true: NDArray[np.floating],
    folds: Folds,
    settings: SelectionSettings,
) -> NDArray[np.float64]:
    """Return nested probabilities, from `nested_scores` of shape (outer fold, scan, column, candidate).

    Selection is repeated for every fit, so no scan is predicted by candidates that its own label helped to select.
    """

    def fit_predict(outer_fold: int, train_mask: RowMask, test_mask: RowMask, _: HeldOut) -> NDArray[np.float64]:
        scores = nested_scores[outer_fold]
        selections = select_per_column(candidates, scores[train_mask], y_true[train_mask], folds[train_mask], settings)
        return np.column_stack([s.predict_proba(scores[test_mask, c][:, s.indices]) for c, s in enumerate(selections)])

    return nest_later_stage(folds, fit_predict)


def select_per_column(
    candidates: Sequence[Candidate],
    scores: NDArray[np.floating],
    y_true: NDArray[np.floating],
    folds: Folds,
    settings: SelectionSettings,
) -> list[Selection]:
    """Call `select_models` for each column of `scores` (scan, column, candidate) and `y_true` (scan, column)."""
    return [select_models(candidates, scores[:, c], y_true[:, c], folds, settings) for c in range(y_true.shape[1])]


def select_models(
    candidates: Sequence[Candidate],
    scores: NDArray[np.floating],
    y_true: NDArray[np.floating],
    folds: Folds,
    settings: SelectionSettings,
) -> Selection:
    """Select and calibrate candidates by their cross-validated `scores` of shape (scan, candidate)."""
    models = []
    if has_both_classes(y_true):
        for index in rank_candidates(candidates, compute_mean_fold_auc(scores, y_true, folds), settings):
            is_usable = ~np.isnan(y_true) & ~np.isnan(scores[:, index])
            if is_usable.any():
                calibration = Logistic.fit(scores[is_usable, index, None], y_true[is_usable])
                models.append(SelectedModel(index=index, candidate=candidates[index], calibration=calibration))
    return Selection(choices=tuple(models), prevalence=float(compute_smoothed_prevalence(y_true)))


def compute_mean_fold_auc(
    scores: NDArray[np.floating], y_true: NDArray[np.floating], folds: Folds
) -> NDArray[np.float64]:
    """Return each candidate's AUC, averaged over the folds that have both classes, or 0.5 if none does."""
    from scipy.stats import rankdata  # slow to import, and prediction does not need it

    aucs = []
    for fold in np.unique(folds):
        rows = (folds == fold) & ~np.isnan(y_true)
        if has_both_classes(y_true[rows]):
            is_positive = y_true[rows] == 1
            mean_rank = rankdata(np.nan_to_num(scores[rows]).astype(float), axis=0)[is_positive].mean(0)
            aucs.append((mean_rank - (is_positive.sum() + 1) / 2) / (~is_positive).sum())
    return np.mean(aucs, axis=0) if aucs else np.full(scores.shape[1], 0.5)


def rank_candidates(
    candidates: Sequence[Candidate], aucs: NDArray[np.float64], settings: SelectionSettings
) -> list[int]:
    """Return the selected indices: one per pair of classifier and feature set, and of close AUCs the simpler model."""

    def filter_near_best(indices: Sequence[int]) -> list[int]:
        min_auc = aucs[list(indices)].max() - settings.tolerance
        return [index for index in indices if aucs[index] >= min_auc]

    def get_flexibility(index: int) -> tuple[float, float]:
        candidate = candidates[index]
        is_reversed = settings.fewer_neighbours_are_simpler and candidate.classifier == "knn"
        return -candidate.flexibility if is_reversed else candidate.flexibility, -aucs[index]

    groups = defaultdict(list)
    for index, candidate in enumerate(candidates):
        groups[candidate.classifier, candidate.features].append(index)
    remaining = [min(filter_near_best(indices), key=get_flexibility) for indices in groups.values()]
    remaining = [index for index in remaining if aucs[index] >= aucs[remaining].max() - settings.margin]
    selected: list[int] = []
    while remaining and len(selected) < settings.most:
        selected.append(min(filter_near_best(remaining), key=lambda i: (candidates[i].dimension, -aucs[i])))
        remaining.remove(selected[-1])
    return selected
