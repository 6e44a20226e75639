"""The sections on confounding by site, and the same tables for each subgroup column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tbpipe.reporting.blocks import Block, Cell, Group, Section, Table, Text
from tbpipe.reporting.bootstrap import Estimate
from tbpipe.reporting.comparison import SITE, Comparison
from tbpipe.reporting.evaluation import Evaluation
from tbpipe.reporting.formatting import get_set_title, make_file_stem
from tbpipe.reporting.leaderboard import serialize_interval
from tbpipe.reporting.subgroups import Grouping, compute_group_only_auc, compute_within_group_auc
from tbpipe.reporting.tables import (
    Row,
    format_score,
    make_auc_cell,
    make_interval_cell,
    make_pivot_table,
    serialize_estimate,
)

SITE_SECTION_TITLE = "Did it learn the hospital?"
MAX_LISTED_LEVELS = 30
"""Only the largest groups get a row. All groups contribute to the within-group AUC."""


@dataclass(frozen=True)
class _ConfoundingCheck:
    """The AUCs of one target in one set."""

    target: str
    method: str
    group_only_auc: Estimate
    overall_auc: Estimate
    within_group_auc: Estimate

    @property
    def is_group_predictive(self) -> bool:
        return self.group_only_auc.reliable and self.group_only_auc.interval.low > 0.5

    @property
    def is_partly_confounded(self) -> bool:
        return self.is_group_predictive and (self.overall_auc - self.within_group_auc).interval.low > 0

    @property
    def may_be_fully_confounded(self) -> bool:
        return (
            self.is_group_predictive
            and self.overall_auc.interval.low > 0.5
            and not self.within_group_auc.interval.low > 0.5
        )


class GroupAnalysis:
    """The AUCs stratified by one `column` of the sample sheet."""

    def __init__(self, comparison: Comparison, column: str) -> None:
        self._comparison = comparison
        self._column = column
        self._noun = SITE if column == SITE else f"{column} group"
        self._grouping = Grouping.from_values(comparison.groups[column], bin_numbers=column != SITE)
        self._checks = {evaluation.name: list(self._run_checks(evaluation)) for evaluation in comparison.evaluations}

    def get_warnings(self) -> list[str]:
        """Return the confounding warnings of the first set only, which is cross-validation if that exists."""
        warnings = []
        for check in next(iter(self._checks.values())):
            if check.is_partly_confounded or check.may_be_fully_confounded:
                cause = "may have learned nothing but" if check.may_be_fully_confounded else "owes part of its score to"
                within_auc = check.within_group_auc
                within_text = (
                    f"scores {format_score(within_auc.value)}" if within_auc.is_defined else "cannot be scored"
                )
                warnings.append(
                    f"For {check.target}, {check.method} {cause} the {self._noun}: the {self._noun} alone scores "
                    f"AUC {format_score(check.group_only_auc.value)}, "
                    f"and {check.method} scores {format_score(check.overall_auc.value)} "
                    f"overall but {within_text} among scans of the same {self._noun}."
                )
        return warnings

    def build_blocks(self) -> Iterator[Block]:
        noun = self._noun
        if len(self._grouping.levels) < 2:
            yield Text(f"All scans have the same {noun}, so there is nothing to compare.")
            return
        source = "the other folds (test scans: all training scans)" if self._comparison.cv else "these same scans"
        yield Text(
            f"To see what the {noun} alone predicts, each scan is scored with the prevalence in its {noun}, taken from "
            f"{source}. Comparing only scans of the same {noun} gives an AUC that recognising it cannot raise."
        )
        yield from (Text(warning, "warning") for warning in self.get_warnings())
        if not any(check.is_group_predictive for checks in self._checks.values() for check in checks):
            yield Text(f"The {noun} alone is not clearly better than chance for any target.")
        if noun == SITE and (cv := self._comparison.cv):
            sites = self._grouping.get_group_indices(cv)
            if len(set(zip(sites, cv.folds, strict=True))) == len(set(sites)):
                note = "The folds hold out whole sites, so cross-validation scores each site with models new to it."
            else:
                note = "To see how the methods perform at an unseen site, run: tbpipe folds --by-site"
            yield Text(note, "note")
        for evaluation in self._comparison.evaluations:
            if self._checks[evaluation.name]:
                yield self._build_summary_table(evaluation)
                yield self._build_level_table(evaluation)
                title = f"{get_set_title(evaluation.name)}: every method's AUC among scans of the same {noun}"
                yield Group([self._build_method_table(evaluation, f"{title}.")], title)

    def _run_checks(self, evaluation: Evaluation) -> Iterator[_ConfoundingCheck]:
        groups = self._grouping.get_group_indices(evaluation)
        for target in evaluation.targets:
            if (method := self._comparison.select_featured_method(target)) and evaluation.is_scorable(target):
                yield _ConfoundingCheck(
                    target,
                    method,
                    group_only_auc=compute_group_only_auc(evaluation, target, self._grouping, self._comparison.cv),
                    overall_auc=evaluation.compute_auc(method, target),
                    within_group_auc=compute_within_group_auc(evaluation, method, target, groups),
                )

    def _get_table_name(self, kind: str, evaluation: Evaluation) -> str:
        return f"by-{make_file_stem(self._column)}-{kind}-{evaluation.name}"

    def _build_summary_table(self, evaluation: Evaluation) -> Table:
        checks = self._checks[evaluation.name]
        records: list[Row] = [
            {"target": check.target, "method": check.method, "set": evaluation.name}
            | serialize_interval("group_alone", check.group_only_auc.interval)
            | serialize_interval("overall", check.overall_auc.interval)
            | serialize_interval("within", check.within_group_auc.interval)
            | serialize_estimate("change", check.within_group_auc - check.overall_auc)
            for check in checks
        ]
        methods = ", ".join(dict.fromkeys(check.method for check in checks))
        labels = {
            "group_alone": f"{self._noun} alone",
            "overall": f"{methods}, overall",
            "within": f"within the same {self._noun}",
        }
        rows = [[Cell(label), *(make_auc_cell(record, name) for record in records)] for name, label in labels.items()]
        change_cells = [
            make_interval_cell(record, "change", shade=-0.6 * check.is_partly_confounded, signed=True)
            for record, check in zip(records, checks, strict=True)
        ]
        rows.append([Cell("change"), *change_cells])
        header = [Cell("AUC"), *(Cell(check.target) for check in checks)]
        caption = f"{get_set_title(evaluation.name)}: what the {self._noun} explains."
        return Table(self._get_table_name("summary", evaluation), caption, header, rows, pd.DataFrame(records))

    def _build_level_table(self, evaluation: Evaluation) -> Table:
        groups = self._grouping.get_group_indices(evaluation)
        checks = self._checks[evaluation.name]
        levels, sizes = np.unique(groups[groups >= 0], return_counts=True)
        records = []
        for level in sorted(levels[np.argsort(-sizes, kind="stable")[:MAX_LISTED_LEVELS]]):
            for check in checks:
                y_true = evaluation.binary_labels.get(check.target, np.full(len(groups), np.nan))[groups == level]
                auc = compute_within_group_auc(evaluation, check.method, check.target, np.where(groups == level, 0, -1))
                records.append(
                    {"group": self._grouping.levels[int(level)], "target": check.target, "method": check.method}
                    | {"set": evaluation.name, **serialize_estimate("auc", auc), "scans": len(y_true)}
                    | {"prevalence": round(float(pd.Series(y_true).mean()), 4)}
                )

        def make_cell(row: Row) -> Cell:
            cell = make_auc_cell(row)
            prevalence = "" if np.isnan(row["prevalence"]) else f"{row['prevalence']:.0%} positive"
            return replace(cell, detail="\n".join(filter(None, (cell.detail, prevalence))))

        methods = ", ".join(dict.fromkeys(check.method for check in checks))
        suffix = f", for the {MAX_LISTED_LEVELS} largest of {len(levels)}" if len(levels) > MAX_LISTED_LEVELS else ""
        caption = f"{get_set_title(evaluation.name)}: the AUC of {methods} in each {self._noun}{suffix}."
        name = self._get_table_name("groups", evaluation)
        return make_pivot_table(name, caption, pd.DataFrame(records), "group", make_cell)

    def _build_method_table(self, evaluation: Evaluation, caption: str) -> Table:
        groups = self._grouping.get_group_indices(evaluation)
        records = [
            {"method": method, "target": check.target, "set": evaluation.name}
            | serialize_estimate("auc", compute_within_group_auc(evaluation, method, check.target, groups))
            for method in self._comparison.methods
            for check in self._checks[evaluation.name]
            if evaluation.has_predictions(method, check.target)
        ]
        return make_pivot_table(self._get_table_name("methods", evaluation), caption, pd.DataFrame(records), "method")


def build_group_sections(comparison: Comparison) -> tuple[list[Section], list[str]]:
    """Return the site and subgroup sections, and the site warnings for the overview."""
    sections = []
    warnings = []
    if SITE in comparison.groups:
        site_analysis = GroupAnalysis(comparison, SITE)
        sections.append(Section("sites", SITE_SECTION_TITLE, list(site_analysis.build_blocks())))
        warnings = site_analysis.get_warnings()
        if len(warnings) > 2:
            warnings[1:] = [f"The site matters for {len(warnings) - 1} more targets too. See: {SITE_SECTION_TITLE}"]
    elif comparison.study:
        message = "This cannot be assessed: the sample sheet names no `site`. Add it if the scans come from several."
        sections.append(Section("sites", SITE_SECTION_TITLE, [Text(message)]))
    blocks: list[Block] = []
    for column in comparison.groups:
        if column != SITE:
            blocks += [Text(f"By {column}", "heading"), *GroupAnalysis(comparison, column).build_blocks()]
    return [*sections, *([Section("subgroups", "Subgroups", blocks)] if blocks else [])], warnings
