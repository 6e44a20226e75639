"""The section on the most important features of each tabular method."""

from collections.abc import Iterator, Sequence

import pandas as pd

from tbpipe.methods.importance import FeatureImportance
from tbpipe.reporting import figures
from tbpipe.reporting.blocks import Block, Cell, Figure, Group, Section, Text
from tbpipe.reporting.comparison import Comparison, StudyRecord
from tbpipe.reporting.formatting import make_file_stem
from tbpipe.reporting.leaderboard import DECIMALS
from tbpipe.reporting.tables import Row, format_score, make_pivot_table

MIN_TABLE_FEATURES = 10
"""The table has the best features of every target, as many of each as it takes to reach this count."""
MAX_PLOTTED_FEATURES = 8
MIN_SHOWN_DROP = 0.0005
"""A smaller drop rounds to zero, and does not make a feature one of the best."""
FULL_SHADE_DROP = 0.2


def build_importance_section(comparison: Comparison, study: StudyRecord) -> Section | None:
    methods = [method for method in comparison.methods if method in study.importances]
    if not methods:
        return None
    blocks: list[Block] = [
        Text(
            "How much the AUC drops when one feature is permuted among the scans of a held-out fold. This shows what "
            "a model relies on, not what causes a finding. Correlated features substitute for each other, so each may "
            "show a small drop although they matter together. A drop is shaded if it exceeds its standard deviation."
        )
    ]
    for method in methods:
        blocks += _build_method_blocks(method, study.importances[method], comparison.synthetic)
    return Section("importance", "Important features", blocks)


def _build_method_blocks(method: str, importances: Sequence[FeatureImportance], synthetic: bool) -> Iterator[Block]:
    yield Text(method, "heading")
    if not importances:
        yield Text("No fold has both classes of a target, so there is no AUC.")
        return
    data = _tabulate_importances(method, importances)
    targets = list(data.target.unique())
    relevant = data[data.auc_drop >= MIN_SHOWN_DROP]
    visible = data.set_index("feature").loc[_select_table_features(data if relevant.empty else relevant)].reset_index()
    caption = f"{method}: the drop in AUC, \N{PLUS-MINUS SIGN} its standard deviation over the folds."
    if visible.feature.nunique() < data.feature.nunique():
        caption += f" These are each target's most important of {data.feature.nunique()} features; the file has all."
    stem = make_file_stem(method)
    yield make_pivot_table(f"importance-{stem}", caption, data, "feature", _make_drop_cell, visible, targets)
    if relevant.empty:
        yield Text("No feature's permutation lowers an AUC.", "note")
        return
    caption = f"{method}: each target's largest drops in AUC, \N{PLUS-MINUS SIGN} one standard deviation."
    files = figures.plot_importances(relevant.groupby("target").head(MAX_PLOTTED_FEATURES), synthetic)
    yield Group([Figure(f"ranked-features-{stem}", caption, files)], f"The features of {method} as a figure")


def _tabulate_importances(method: str, importances: Sequence[FeatureImportance]) -> pd.DataFrame:
    """Return one row per target and feature, each target's largest drop first."""
    features = [feature for _, feature in {(entry.source, entry.feature) for entry in importances}]
    targets = list(dict.fromkeys(entry.target for entry in importances))

    def get_label(entry: FeatureImportance) -> str:
        if entry.feature is None:
            return f"{entry.source} (all {entry.column_count:,} columns)"
        return entry.feature if features.count(entry.feature) == 1 else f"{entry.feature} ({entry.source})"

    ordered = sorted(importances, key=lambda entry: (targets.index(entry.target), -entry.auc_drop))
    rows = [{"method": method} | entry.model_dump() | {"feature": get_label(entry)} for entry in ordered]
    return pd.DataFrame(rows).astype({"auc_drop_std": float}).round(DECIMALS)


def _select_table_features(data: pd.DataFrame) -> list[str]:
    """Return the best features of each target in turn, from rows of `_tabulate_importances`."""
    for count_per_target in range(1, MIN_TABLE_FEATURES + 1):
        features = list(data.groupby("target").head(count_per_target).feature.unique())
        if len(features) >= MIN_TABLE_FEATURES:
            break
    return features


def _make_drop_cell(row: Row) -> Cell:
    drop = row["auc_drop"]
    std = row["auc_drop_std"]
    detail = "" if pd.isna(std) else f"\N{PLUS-MINUS SIGN}{format_score(std)}"
    is_shaded = drop > std and drop >= MIN_SHOWN_DROP
    return Cell(format_score(drop), detail, min(0.15 + drop / FULL_SHADE_DROP, 1) if is_shaded else 0)
