"""The overview section: the best method, the significance of its lead, and all AUCs."""

from collections.abc import Iterator, Sequence

import pandas as pd

from tbpipe.reporting import figures
from tbpipe.reporting.blocks import Block, Cell, Figure, Group, Headline, Headlines, Section, Table, Text
from tbpipe.reporting.comparison import Comparison
from tbpipe.reporting.evaluation import CV, MEAN_OF_ALL, MEAN_OF_FINDINGS, MIN_OF_FINDINGS, Evaluation
from tbpipe.reporting.formatting import UNRELIABLE, format_count, get_set_title
from tbpipe.reporting.leaderboard import get_interval_columns
from tbpipe.reporting.tables import (
    UNRELIABLE_MARKER,
    Row,
    format_estimate,
    format_score,
    make_auc_cell,
    make_difference_cell,
    make_pivot_table,
    serialize_estimate,
)


def build_overview_section(comparison: Comparison, scores: pd.DataFrame, warnings: Sequence[str]) -> Section:
    """Build the section. `scores` is the leaderboard of `comparison`."""
    blocks: list[Block] = [Headlines(list(_build_headlines(comparison)))]
    blocks += [Text(warning, "warning") for warning in warnings]
    blocks += [_build_auc_table(comparison, evaluation, scores) for evaluation in comparison.evaluations]
    findings = [name for name, target in comparison.targets.items() if target.kind == "binary"]
    notes = [f"The findings are the binary targets: {', '.join(findings)}."] if findings else []
    if scores.auc.isna().any():
        notes.append("A target without both classes has no AUC, and is excluded from the means.")
    if (scores.auc.notna() & ~scores.reliable).any():
        notes.append(f"{UNRELIABLE_MARKER} {UNRELIABLE}")
    blocks.append(Text(" ".join(notes), "note"))
    if len(comparison.methods) > 1 and any(
        evaluation.rank_methods(MEAN_OF_ALL) for evaluation in comparison.evaluations
    ):
        blocks.append(Figure("mean-auc", "Mean AUC with its 95% interval.", figures.plot_mean_aucs(comparison)))
    if comparison.cv and len(comparison.cv.rank_methods(MEAN_OF_ALL)) > 1:
        blocks.append(Group([_build_difference_table(comparison.cv)], "Each method's paired difference from the best"))
    return Section("overview", "Overview", blocks)


def _build_headlines(comparison: Comparison) -> Iterator[Headline]:
    cv = comparison.cv
    best_method = comparison.methods[0]
    ranked_methods = cv.rank_methods(MEAN_OF_ALL) if cv else []
    if cv and not ranked_methods:
        cause = "No method predicts all targets. The best for each is in bold below."
        yield Headline("Best by cross-validation", "None", cause if cv.summaries else "No target can be scored.")
        return
    if cv:
        detail = f"{_get_mean_label(cv)}: {format_estimate(cv.compute_auc(best_method, MEAN_OF_ALL))}."
        yield Headline("Best by cross-validation", best_method, detail)
        yield _build_significance_headline(cv, ranked_methods)
    else:
        yield Headline("Method", best_method, "Selected before these labels were seen, as were its thresholds.")
    for evaluation in comparison.evaluations:
        if evaluation is not cv and best_method in evaluation.rank_methods(MEAN_OF_ALL):
            auc = evaluation.compute_auc(best_method, MEAN_OF_ALL)
            detail = (
                f"{_get_mean_label(evaluation)} for {best_method}: {format_estimate(auc)}. "
                "These scans had no part in the selection."
            )
            yield Headline(get_set_title(evaluation.name), format_score(auc.value), detail)


def _get_mean_label(evaluation: Evaluation) -> str:
    """Name the mean AUC, with its target count if it omits any: the sets may differ in their scorable targets."""
    scorable_count = len(evaluation.summaries[MEAN_OF_ALL].targets)
    target_count = len(evaluation.targets)
    if scorable_count == target_count:
        return "Mean AUC"
    return f"Mean AUC over {scorable_count} of the {target_count} targets"


def _build_significance_headline(cv: Evaluation, ranked_methods: Sequence[str]) -> Headline:
    label = "More than noise?"
    best_method, *other_methods = ranked_methods
    if not other_methods:
        return Headline(label, "Nothing to compare", "No other method predicts all targets.")
    differences = [
        cv.compute_auc(best_method, MEAN_OF_ALL) - cv.compute_auc(method, MEAN_OF_ALL) for method in other_methods
    ]
    detail = f"Its lead over {other_methods[0]} is {format_estimate(differences[0], signed=True)}."
    if not differences[0].reliable:
        return Headline(label, "Too few patients to tell", detail)
    significant_count = sum(difference.interval.low > 0 for difference in differences)
    detail += f" Clearly ahead of {significant_count} of {format_count(len(differences), 'other method')}."
    return Headline(label, "Yes" if significant_count == len(differences) else "No", detail)


def _build_auc_table(comparison: Comparison, evaluation: Evaluation, scores: pd.DataFrame) -> Table:
    data = scores.loc[
        scores.set == evaluation.name, ["method", "target", "set", *get_interval_columns("auc"), "reliable"]
    ]
    data = data.sort_values("method", key=lambda names: names.map(comparison.methods.index), kind="stable")
    visible_targets = _list_visible_targets(evaluation)
    visible_data = data[data.target.isin(visible_targets)]
    max_aucs = visible_data.groupby("target").auc.max()
    highlight_best = evaluation.name == CV and len(comparison.methods) > 1

    def make_cell(row: Row) -> Cell:
        return make_auc_cell(row, strong=highlight_best and row["auc"] == max_aucs[row["target"]])

    patients = evaluation.patient_indices
    sample_size = f"{format_count(len(patients), 'scan')} of {format_count(len(set(patients)), 'patient')}"
    caption = f"{get_set_title(evaluation.name)}: AUC with 95% interval, on {sample_size}."
    return make_pivot_table(f"auc-{evaluation.name}", caption, data, "method", make_cell, visible_data, visible_targets)


def _list_visible_targets(evaluation: Evaluation) -> list[str]:
    """List the summaries that do not duplicate another column, followed by the targets."""
    target_counts = {name: len(summary.targets) for name, summary in evaluation.summaries.items()}
    finding_count = target_counts.get(MEAN_OF_FINDINGS, 0)
    total_count = target_counts.get(MEAN_OF_ALL, 0)
    is_visible = {
        MEAN_OF_ALL: total_count > 1,
        MEAN_OF_FINDINGS: 1 < finding_count < total_count,
        MIN_OF_FINDINGS: finding_count > 1,
    }
    return [*filter(is_visible.get, is_visible), *evaluation.targets]


def compute_auc_differences(evaluation: Evaluation, methods: Sequence[str], reference: str) -> pd.DataFrame:
    """Compute the paired AUC difference of each of `methods` from the method `reference`, for each target."""
    rows = [
        {"method": method, "reference": reference, "target": name, "set": evaluation.name}
        | serialize_estimate(
            "difference", evaluation.compute_auc(method, name) - evaluation.compute_auc(reference, name)
        )
        for method in methods
        for name in _list_visible_targets(evaluation)
        if method != reference
        and evaluation.has_predictions(method, name)
        and evaluation.has_predictions(reference, name)
    ]
    return pd.DataFrame(rows)


def _build_difference_table(cv: Evaluation) -> Table:
    best_method, *other_methods = dict.fromkeys([*cv.rank_methods(MEAN_OF_ALL), *cv.predictions])
    caption = f"Cross-validation: AUC minus that of {best_method}. Coloured where the interval excludes zero."
    differences = compute_auc_differences(cv, other_methods, best_method)
    return make_pivot_table("difference-from-best", caption, differences, "method", make_difference_cell)
