"""Nested cross-validation, which keeps every label away from its own prediction.

A fit is identified by the folds that it holds out. A method's cross-validated result is a *nested array* of shape
(outer fold, scan, ...), whose entry ``[i, n]`` comes from a fit that saw neither fold ``i`` nor the fold of scan ``n``.
So ``nested[i]`` has the reported predictions for fold ``i``, and for the other folds inner predictions that are
independent of the labels of ``i``. Every later stage learns from those inner predictions.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

Folds = NDArray[np.int64]
"""Each training scan's fold, numbered from 0 without gaps."""
HeldOut = tuple[int, ...]
RowMask = NDArray[np.bool_]

FINAL: HeldOut = ()
"""The fit on all training scans, which predicts the test set and is saved."""


def number_folds(fold_labels: Sequence[int] | NDArray) -> Folds:
    """Renumber folds from 0 without gaps."""
    return np.unique(fold_labels, return_inverse=True)[1]


def list_cv_fits(folds: Folds) -> list[HeldOut]:
    """Return every single fold and every pair of folds."""
    fold_range = range(int(folds.max()) + 1)
    return [*combinations(fold_range, 1), *combinations(fold_range, 2)]


def get_fit_name(held_out: HeldOut) -> str:
    return "-".join(map(str, ["without", *held_out])) if held_out else "final"


def get_train_mask(held_out: HeldOut, folds: Folds) -> RowMask:
    return ~np.isin(folds, held_out)


def nest_first_stage(folds: Folds, predict_held_out: Callable[[HeldOut], NDArray]) -> NDArray:
    """Build a nested array from each fit's predictions for its held-out scans.

    The fit without folds i and j serves both outer folds.
    """
    predictions = {held_out: predict_held_out(held_out) for held_out in list_cv_fits(folds)}
    example = predictions[0,]
    nested = np.empty((folds.max() + 1, len(folds), *example.shape[1:]), dtype=example.dtype)
    for held_out, values in predictions.items():
        rows = np.flatnonzero(~get_train_mask(held_out, folds))
        nested[np.where(folds[rows] == held_out[0], held_out[-1], held_out[0]), rows] = values
    return nested


def nest_later_stage(folds: Folds, fit_predict: Callable[[int, RowMask, RowMask, HeldOut], NDArray]) -> NDArray:
    """Build the nested array of a stage that learns from another nested array.

    ``fit_predict(outer_fold, train_mask, test_mask, held_out)`` fits on the rows `train_mask` of
    ``nested[outer_fold]``, and returns predictions for the rows `test_mask`.
    """
    fold_range = range(int(folds.max()) + 1)
    original_order = np.argsort(np.argsort(folds, kind="stable"))
    by_outer_fold = []
    for outer_fold in fold_range:
        predictions = []
        for inner_fold in fold_range:
            held_out = tuple(sorted({outer_fold, inner_fold}))
            predictions.append(fit_predict(outer_fold, get_train_mask(held_out, folds), folds == inner_fold, held_out))
        by_outer_fold.append(np.concatenate(predictions)[original_order])
    return np.stack(by_outer_fold)


def get_out_of_fold(nested: NDArray, folds: Folds) -> NDArray:
    """Return the (scan, ...) predictions that are reported, and that the final fit of a later stage learns from."""
    return nested[folds, np.arange(len(folds))]


def compute_smoothed_prevalence(y_true: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return, per column of 0, 1 and NaN, what a fit predicts when it has seen only one class."""
    return (np.sum(y_true == 1, axis=0) + 1) / (np.sum(~np.isnan(y_true), axis=0) + 2)


def has_both_classes(y_true: NDArray[np.floating]) -> NDArray[np.bool_]:
    return np.any(y_true == 0, axis=0) & np.any(y_true == 1, axis=0)
