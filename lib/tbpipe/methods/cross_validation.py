"""Fitting and applying any `Method` under the contract of `tbpipe.model_selection.nested`."""

import logging
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.inputs import ScanInput
from tbpipe.methods.base import Method
from tbpipe.methods.context import Context
from tbpipe.methods.data import InputData
from tbpipe.model_selection.nested import (
    FINAL,
    HeldOut,
    RowMask,
    get_fit_name,
    get_train_mask,
    nest_first_stage,
    nest_later_stage,
)
from tbpipe.study.targets import Labels, Targets, get_probability_columns

log = logging.getLogger(__name__)

CurveCallback = Callable[[str, list[dict[str, float]]], None]
"""Receives the name and the training curve of each fit that has one."""


def ignore_curve(fit_name: str, curve: list[dict[str, float]]) -> None:
    pass


def run_cv_fits(method: Method, X: InputData, y: Labels, context: Context, on_curve: CurveCallback) -> NDArray:
    """Return the nested outputs of `method`. With nested inputs it is fitted once per outer and inner fold."""
    if not X.is_nested:
        return nest_first_stage(
            context.folds, lambda held_out: predict_held_out(method, X, y, context, held_out, on_curve)
        )

    def fit_predict(outer_fold: int, train_mask: RowMask, test_mask: RowMask, held_out: HeldOut) -> NDArray:
        X_outer = X.select_outer_fold(outer_fold)
        # The fits without i and j for outer folds i and j have different inputs, so they share no checkpoint.
        fitted = _fit_clone(method, X_outer, y, context.disable_checkpoints(), held_out, ignore_curve)
        return _predict_outputs(fitted, X_outer.select_rows(test_mask))

    return nest_later_stage(context.folds, fit_predict)


def predict_held_out(
    method: Method, X: InputData, y: Labels, context: Context, held_out: HeldOut, on_curve: CurveCallback = ignore_curve
) -> NDArray:
    """Fit a first stage without the folds `held_out`, and return its outputs for their scans."""
    fitted = _fit_clone(method, X, y, context, held_out, on_curve)
    return _predict_outputs(fitted, X.select_rows(~get_train_mask(held_out, context.folds)))


def fit_final(
    method: Method, X: InputData, y: Labels, context: Context, on_curve: CurveCallback = ignore_curve
) -> Method:
    """Fit a clone of `method` on all training scans."""
    return _fit_clone(method, X.select_out_of_fold(context.folds), y, context, FINAL, on_curve)


def predict_each_scan(method: Method, X: InputData) -> NDArray:
    """Return the outputs for new scans, one scan per call, so that none can depend on another."""
    rows = np.arange(X.scan_count)
    return np.concatenate([_predict_outputs(method, X.select_rows(rows == row)) for row in rows])


def compute_probabilities(
    method: Method, outputs: NDArray, targets: Targets, nested: bool = False
) -> NDArray[np.float32]:
    """Pool the `outputs` of `method`, and check that the result is one probability per column."""
    name = type(method).__name__
    columns = get_probability_columns(targets)
    if not np.all(np.isfinite(outputs)):
        raise InputError(f"{name} predicted NaN or infinity. A label may be NaN, and a column may have only one class.")
    probabilities = method.pool_outputs(outputs, targets)
    if (scan_shape := probabilities.shape[1 + nested :]) != (len(columns),):
        raise InputError(
            f"{name}.predict_proba must return one value per scan for each of {columns}, "
            f"but it returned the shape {scan_shape} per scan."
        )
    if np.any(np.abs(probabilities - 0.5) > 0.5 + 1e-6):
        raise InputError(f"{name}.predict_proba must return probabilities from 0 to 1, not logits or scores.")
    return probabilities


def list_table_columns(method: Method, X: InputData) -> dict[ScanInput, list[str]]:
    """Return the columns of each table of the user's in `X`, which new scans must have in the same order."""
    tables = {name: value for name, value in method.get_inputs().items() if isinstance(value, ScanInput)}
    return {value: list(X[name].columns) for name, value in tables.items() if value.stage == "feature_tables"}


def _fit_clone(
    method: Method, X: InputData, y: Labels, context: Context, held_out: HeldOut, on_curve: CurveCallback
) -> Method:
    train_mask = get_train_mask(held_out, context.folds)
    log.info("%s: %d scans", get_fit_name(held_out), train_mask.sum())
    fitted = method.clone()
    fitted.fit(X.select_rows(train_mask), y[train_mask], context.select_fit(held_out, train_mask))
    if curve := fitted.get_training_curve():
        on_curve(get_fit_name(held_out), curve)
    return fitted


def _predict_outputs(method: Method, X: InputData) -> NDArray[np.float32]:
    outputs = np.asarray(method.predict_outputs(X), dtype=np.float32)
    if outputs.ndim < 2 or len(outputs) != X.scan_count:
        raise InputError(
            f"{type(method).__name__}.predict_proba must return shape (scan, column), "
            f"but for {X.scan_count} scans it returned {outputs.shape}."
        )
    return outputs
