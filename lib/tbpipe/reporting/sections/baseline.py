"""The section that compares each method with the metadata-only baseline."""

import pandas as pd

from tbpipe.reporting.blocks import Block, Section, Text
from tbpipe.reporting.comparison import Comparison
from tbpipe.reporting.evaluation import MEAN_OF_ALL
from tbpipe.reporting.formatting import get_set_title
from tbpipe.reporting.sections.overview import compute_auc_differences
from tbpipe.reporting.tables import format_estimate, make_difference_cell, make_pivot_table

TITLE = "Does the image add anything?"


def build_baseline_section(comparison: Comparison) -> Section | None:
    """Build the section, or return None if it does not apply to `comparison`."""
    baseline = comparison.baseline
    if baseline not in comparison.methods:
        message = "This cannot be assessed: no method uses metadata alone. Name `metadata` columns and add that method."
        return Section("image", TITLE, [Text(message)]) if comparison.study else None
    differences_by_set = {
        evaluation.name: compute_auc_differences(evaluation, comparison.methods, baseline)
        for evaluation in comparison.evaluations
    }
    blocks: list[Block] = [
        make_pivot_table(
            f"difference-from-metadata-{set_name}",
            f"{get_set_title(set_name)}: AUC minus that of {baseline}, on the same resamples of patients. "
            "Blue is better and orange worse, where a reliable interval excludes zero.",
            differences,
            "method",
            make_difference_cell,
        )
        for set_name, differences in differences_by_set.items()
        if len(differences)
    ]
    if not blocks:
        return None
    summary = _summarize_differences(comparison, differences_by_set[comparison.evaluations[0].name])
    return Section("image", TITLE, [Text(summary), *blocks])


def _summarize_differences(comparison: Comparison, differences: pd.DataFrame) -> str:
    """Describe how the first method in `differences` compares with the baseline."""
    if not len(differences):
        return ""
    evaluation = comparison.evaluations[0]
    baseline = comparison.baseline
    method = differences.method.iloc[0]
    rows = differences[(differences.method == method) & differences.target.isin(list(evaluation.targets))]
    sentences = []
    if {method, baseline} <= set(evaluation.rank_methods(MEAN_OF_ALL)):
        difference = evaluation.compute_auc(method, MEAN_OF_ALL) - evaluation.compute_auc(baseline, MEAN_OF_ALL)
        sentences.append(
            f"The mean AUC of {method} differs from that of {baseline} by {format_estimate(difference, signed=True)}."
        )
    is_better = rows.reliable & (rows.difference_low > 0)
    is_worse = rows.reliable & (rows.difference_high < 0)
    row_masks = {
        f"The method {method} is clearly better for": is_better,
        f"The method {method} is clearly worse for": is_worse,
        "There is no clear difference for": rows.reliable & ~is_better & ~is_worse,
        "There are too few patients to tell for": ~rows.reliable,
    }
    sentences += [f"{prefix}: {', '.join(rows.target[mask])}." for prefix, mask in row_masks.items() if mask.any()]
    return " ".join(sentences)
