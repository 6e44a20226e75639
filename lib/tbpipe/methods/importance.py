"""Permutation importance of a tabular method's features, on the held-out folds of cross-validation."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbpipe.features.base import FeatureExtractor
from tbpipe.methods.base import Method
from tbpipe.methods.context import Context
from tbpipe.methods.cross_validation import compute_probabilities
from tbpipe.methods.data import InputData
from tbpipe.model_selection.nested import RowMask
from tbpipe.settings import Settings
from tbpipe.study.sample import compute_stable_hash
from tbpipe.study.targets import Labels, get_column_spans

MAX_SEPARATE_COLUMNS = 150
"""A source with more columns is permuted as one group."""
MAX_NUMBERED_COLUMNS = 16
"""So is a source that consists mostly of a longer series of numbered columns, such as ``code0`` to ``code63``."""
MAX_REPEATS = 10
ROW_BUDGET = 40_000
"""The repeat count is the largest, from 1 to `MAX_REPEATS`, for which scans x features x repeats stays within this."""
MAX_BATCH_CELLS = 2_000_000
"""The rows times the columns of one `predict_proba` call, which bounds its memory."""


class FeatureImportance(Settings):
    """The drop in one target's AUC when one feature, or one whole source, is permuted."""

    target: str
    source: str
    feature: str | None
    """None for a source that is permuted as one group."""
    column_count: int
    auc: float
    """Without any permutation."""
    auc_drop: float
    """The mean over the folds, weighted by their positive-negative pairs like the leaderboard's AUC."""
    auc_drop_std: float | None
    """The sample standard deviation over the folds. None if only one fold has an AUC."""
    fold_count: int
    """The folds that have an AUC."""
    repeat_count: int


@dataclass(frozen=True)
class FeatureGroup:
    """The columns of one source that are permuted together."""

    source: str
    feature: str | None
    columns: tuple[str, ...]


def compute_permutation_importance(
    method: Method, X: InputData, y: Labels, context: Context
) -> list[FeatureImportance]:
    """Fit `method` without each fold, and measure how much permuting each feature within that fold lowers its AUC.

    Parameters
    ----------
    method : Method
        An unfitted method that predicts from `FeatureExtractor` tables alone.
    X : InputData
        Its inputs for all training scans, as `Method.cross_validate` receives them.
    y : Labels
        The labels of those scans.
    context : Context
        With the folds of those scans.

    Returns
    -------
    list of FeatureImportance
        One per target and feature. A target has none if no fold contains two of its classes.
    """
    sources = [name for name, value in method.get_inputs().items() if isinstance(value, FeatureExtractor)]
    groups = [group for source in sources for group in group_features(source, list(X[source].columns))]
    repeat_count = min(max(ROW_BUDGET // (X.scan_count * max(len(groups), 1)), 1), MAX_REPEATS)
    aucs = []
    pair_counts = []
    for fold in np.unique(context.folds).tolist():
        test_mask = context.folds == fold
        X_outer = X.select_outer_fold(fold)
        fitted = method.clone()
        fit_context = context.disable_checkpoints().select_fit((fold,), ~test_mask)
        fitted.fit(X_outer.select_rows(~test_mask), y[~test_mask], fit_context)
        X_test = X_outer.select_rows(test_mask)
        rng = np.random.default_rng(compute_stable_hash(fit_context.seed, "permutation"))
        # All features get the same permutations, so that the noise in their differences is smaller.
        permutations = np.array([rng.permutation(X_test.scan_count) for _ in range(repeat_count)])
        tables = {source: X_test[source] for source in sources}
        probabilities = _predict_permutations(fitted, tables, groups, permutations, context)
        fold_aucs, fold_pair_counts = _compute_aucs(probabilities, y[test_mask].binary)
        aucs.append(fold_aucs)
        pair_counts.append(fold_pair_counts)
    return list(_summarize_folds(np.array(aucs), np.array(pair_counts), groups, y))


def group_features(source: str, columns: Sequence[str]) -> list[FeatureGroup]:
    """Return one group per column, or a single group if `source` is too wide or its columns are only numbered."""
    series_sizes = Counter(re.sub(r"\d+", "#", column) for column in columns)
    numbered_count = sum(size for size in series_sizes.values() if size > MAX_NUMBERED_COLUMNS)
    if len(columns) > MAX_SEPARATE_COLUMNS or 2 * numbered_count > len(columns):
        return [FeatureGroup(source, None, tuple(columns))]
    return [FeatureGroup(source, column, (column,)) for column in columns]


def _predict_permutations(
    fitted: Method,
    tables: Mapping[str, pd.DataFrame],
    groups: Sequence[FeatureGroup],
    permutations: NDArray[np.int64],
    context: Context,
) -> NDArray[np.float32]:
    """Return probabilities of shape (1 + group, repeat, scan, column). Index 0 is without any permutation.

    Only the rows that a permutation changes, in a column that `fitted` reads, are predicted again.
    """

    def predict(batch: Mapping[str, pd.DataFrame], row_count: int) -> NDArray[np.float32]:
        outputs = np.asarray(fitted.predict_outputs(InputData(batch, row_count)), dtype=np.float32)
        return compute_probabilities(fitted, outputs, context.targets)

    baseline = predict({source: table.copy() for source, table in tables.items()}, permutations.shape[1])
    probabilities = np.tile(baseline, (1 + len(groups), len(permutations), 1, 1))
    is_changed = np.zeros((len(groups), *permutations.shape), dtype=bool)
    for index, group in enumerate(groups):
        if _is_read(fitted, group):
            is_changed[index] = _find_changed_rows(tables[group.source][list(group.columns)], permutations)
    changes = np.argwhere(is_changed)
    cell_count = len(changes) * sum(table.shape[1] for table in tables.values())
    for batch in np.array_split(changes, math.ceil(cell_count / MAX_BATCH_CELLS)) if cell_count else ():
        group_indices, repeats, rows = batch.T
        permuted = _permute_tables(tables, groups, group_indices, rows, permutations[repeats, rows])
        probabilities[1 + group_indices, repeats, rows] = predict(permuted, len(batch))
    return probabilities


def _is_read(fitted: Method, group: FeatureGroup) -> bool:
    if group.source not in fitted.list_required_inputs():
        return False
    required_columns = fitted.list_required_columns(group.source)
    return required_columns is None or not set(required_columns).isdisjoint(group.columns)


def _find_changed_rows(table: pd.DataFrame, permutations: NDArray[np.int64]) -> RowMask:
    """Return a mask of shape (repeat, scan). Two missing values are equal."""
    codes = np.column_stack([pd.factorize(values)[0] for _, values in table.items()])
    return np.any(codes[permutations] != codes, axis=-1)


def _permute_tables(
    tables: Mapping[str, pd.DataFrame],
    groups: Sequence[FeatureGroup],
    group_indices: NDArray[np.int64],
    rows: NDArray[np.int64],
    permuted_rows: NDArray[np.int64],
) -> dict[str, pd.DataFrame]:
    """Return tables whose row n is ``rows[n]``, but ``permuted_rows[n]`` in the columns of ``group_indices[n]``."""
    columns: dict[str, dict[str, object]] = {source: {} for source in tables}
    for index, group in enumerate(groups):
        indices = np.where(group_indices == index, permuted_rows, rows)
        columns[group.source] |= {name: tables[group.source][name].array[indices] for name in group.columns}
    return {source: pd.DataFrame(values, index=range(len(rows))) for source, values in columns.items()}


def _compute_aucs(
    probabilities: NDArray[np.float32], y_true: NDArray[np.float32]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return one fold's AUCs of shape (1 + group, repeat, column), and each column's count of positive-negative pairs.

    A column without a pair has NaN.
    """
    from scipy.stats import rankdata  # slow to import, and the report needs only `FeatureImportance`

    positive_counts = np.sum(y_true == 1, axis=0)
    pair_counts = positive_counts * np.sum(y_true == 0, axis=0)
    aucs = np.full((*probabilities.shape[:2], y_true.shape[1]), np.nan)
    for column in np.flatnonzero(pair_counts):
        is_labeled = ~np.isnan(y_true[:, column])
        ranks = rankdata(probabilities[..., column][..., is_labeled].astype(float), axis=-1)
        rank_sums = ranks[..., y_true[is_labeled, column] == 1].sum(-1)
        min_rank_sum = positive_counts[column] * (positive_counts[column] + 1) / 2
        aucs[..., column] = (rank_sums - min_rank_sum) / pair_counts[column]
    return aucs, pair_counts


def _summarize_folds(
    aucs: NDArray[np.float64], pair_counts: NDArray[np.int64], groups: Sequence[FeatureGroup], y: Labels
) -> Iterator[FeatureImportance]:
    """Combine `aucs` (fold, 1 + group, repeat, column). A multi-class target has the mean over its classes."""
    drops = (aucs[:, :1] - aucs[:, 1:]).mean(axis=2)
    for target, span in get_column_spans(y.targets).items():
        columns = [column for column in range(span.start, span.stop) if pair_counts[:, column].any()]
        if not columns:
            continue
        weights = pair_counts[:, columns] / pair_counts[:, columns].sum(0) / len(columns)
        has_auc = weights.any(axis=1)
        auc = np.nansum(aucs[:, 0, 0][:, columns] * weights)
        for index, group in enumerate(groups):
            group_drops = drops[:, index][:, columns]
            fold_drops = np.nanmean(group_drops[has_auc], axis=1)
            yield FeatureImportance(
                target=target,
                source=group.source,
                feature=group.feature,
                column_count=len(group.columns),
                auc=auc,
                auc_drop=np.nansum(group_drops * weights),
                auc_drop_std=fold_drops.std(ddof=1) if len(fold_drops) > 1 else None,
                fold_count=len(fold_drops),
                repeat_count=aucs.shape[2],
            )
