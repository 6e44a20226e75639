"""The section that compares the best method with a control, from which the lungs are hidden."""

from tbpipe.reporting.blocks import Section, Text
from tbpipe.reporting.comparison import Comparison
from tbpipe.reporting.evaluation import Evaluation
from tbpipe.reporting.formatting import get_set_title
from tbpipe.reporting.sections.overview import compute_auc_differences
from tbpipe.reporting.tables import format_estimate, make_difference_cell, make_pivot_table

TITLE = "Is it looking at the disease?"
ADVICE = (
    "This was not tested. Add the line `outside_lungs:` under `methods` to train a control that sees only what lies "
    "outside the lungs."
)


def build_control_section(comparison: Comparison) -> Section | None:
    """Build the section, or return None if it does not apply to `comparison`."""
    control = comparison.control
    if control not in comparison.methods or not comparison.cv:
        return Section("control", TITLE, [Text(ADVICE)]) if comparison.study else None
    introduction = (
        f"The control {control} sees the body, the scanner's settings and the noise, but nothing in or near the lung "
        "mask. Where it is above chance, the labels go with disease outside the mask, such as an effusion, or with "
        "build or protocol, which any method can exploit and another hospital may not share."
    )
    texts = [Text(introduction), Text(_describe_control(comparison.cv, control))]
    differences = compute_auc_differences(comparison.cv, comparison.methods, control)
    if not len(differences):
        return Section("control", TITLE, texts)
    caption = f"{get_set_title(comparison.cv.name)}: AUC minus that of {control}, on the same resamples of patients."
    table = make_pivot_table("difference-from-control", caption, differences, "method", make_difference_cell)
    return Section("control", TITLE, [*texts, table])


def _describe_control(cv: Evaluation, control: str) -> str:
    sentences = []
    for target in (target for target in cv.targets if control in cv.rank_methods(target)):
        auc = cv.compute_auc(control, target)
        if not auc.reliable:
            verdict = "there are too few patients to tell whether that is above chance"
        else:
            verdict = "that is above chance" if auc.interval.low > 0.5 else "the interval does not exclude chance"
        sentences.append(f"For {target}, its AUC is {format_estimate(auc)}, and {verdict}.")
    return " ".join(sentences) or "No target can be scored."
