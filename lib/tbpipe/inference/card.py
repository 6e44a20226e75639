"""The model card: what a model was trained on, how it scored, and what it holds of its patients."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tbpipe.inference.cohort import MONITORED_METRICS
from tbpipe.inference.manifest import Manifest
from tbpipe.study.label_checks import MIN_RELIABLE_PATIENTS
from tbpipe.study.targets import Target


def render_model_card(manifest: Manifest, retained_data: Mapping[str, Mapping[str, str]]) -> str:
    """Return Markdown. `retained_data` has each method's `Method.describe_retained_data`."""
    sections = {
        "# Model card": _describe_purpose(manifest),
        "## Trained on": _describe_training(manifest),
        "## Scores": _describe_scores(manifest),
        "## What it holds of patients": _describe_retained_data(manifest, retained_data),
    }
    return "\n\n".join(block for title, blocks in sections.items() for block in (title, *blocks)) + "\n"


def _describe_purpose(manifest: Manifest) -> Iterator[str]:
    yield "Tuberculosis scores from chest CT. **For research use only. Not a medical device, and not for diagnosis.**"
    if manifest.synthetic:
        yield "**It was trained on simulated findings, so its scores say nothing about patients.**"
    yield (
        f"Written by tbpipe {manifest.tbpipe} in model format {manifest.format}. "
        f"The default method is `{manifest.default_method}`."
    )
    yield (
        "```sh\ntbpipe predict THIS_DIRECTORY SCAN... --out DIR\n"
        "tbpipe evaluate THIS_DIRECTORY DIR/predictions.csv --labels TABLE\n```"
    )


def _describe_training(manifest: Manifest) -> Iterator[str]:
    cohort = manifest.cohort
    sites = f" from {cohort.sites} site{'s' * (cohort.sites > 1)}" if cohort.sites else ""
    yield (
        f"{cohort.scans} scans of {cohort.patients} patients{sites}. "
        f"{cohort.supplied_masks} came with a lung mask, and {cohort.scans - cohort.supplied_masks} were segmented."
    )
    counts = {column: scores for saved in manifest.methods.values() for column, scores in saved.validation.items()}
    yield _format_table(
        ["target", "positive means", "positive scans", "negative scans"],
        (
            [c, _describe_positive_class(c, manifest.targets[c.partition(":")[0]]), n.positives, n.negatives]
            for c, n in counts.items()
        ),
    )
    ranges = cohort.measurements | cohort.traits
    yield _format_table(
        ["images", "middle 95%"],
        (
            [metric.title, f"{ranges[name]} {metric.unit}"]
            for name, metric in MONITORED_METRICS.items()
            if name in ranges
        ),
    )
    if manifest.metadata:
        values = cohort.numbers | {name: ", ".join(known) for name, known in cohort.categories.items()}
        yield _format_table(["metadata", "values"], ([name, values.get(name, "")] for name in manifest.metadata))


def _describe_positive_class(column: str, target: Target) -> str:
    values = [column.partition(":")[2]] if target.kind == "multiclass" else target.positive or target.classes[1:]
    return f"{target.column} is {' or '.join(values)}"


def _describe_scores(manifest: Manifest) -> Iterator[str]:
    yield (
        f"AUC with its 95% interval, from {manifest.cohort.folds}-fold cross-validation by patient. The saved fits "
        "were then trained on all scans. Scores at another hospital are often lower: measure them with "
        f"`tbpipe evaluate`. A star marks an unreliable interval, "
        f"with under {MIN_RELIABLE_PATIENTS} patients in a class."
    )
    columns = list(dict.fromkeys(column for name in manifest.methods for column in manifest.get_columns(name)))
    yield _format_table(
        ["method", *columns],
        (
            [name, *(saved.validation[c].summary if c in saved.validation else "" for c in columns)]
            for name, saved in manifest.methods.items()
        ),
    )
    default = manifest.methods[manifest.default_method].validation
    yield f"A scan is predicted positive from these probabilities of `{manifest.default_method}` upwards:"
    yield _format_table(default, [[f"{column.threshold:.3f}" for column in default.values()]])


def _describe_retained_data(manifest: Manifest, retained_data: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    yield "It holds no scan ids, patient ids or paths, and nothing of the test scans. It does hold:"
    items = []
    for description in sorted({description for entries in retained_data.values() for description in entries}):
        details = (
            f"\n  - `{name}`: {entries[description]}"
            for name, entries in retained_data.items()
            if description in entries
        )
        items.append(description + "".join(details))
    for name in dict.fromkeys(saved.references for saved in manifest.methods.values() if saved.references):
        items.append(f"**Reference slices**, which are small images of patients' CT slices: `references/{name}.npz`.")
    if not items:
        items.append("No support vectors, neighbours or reference slices.")
    if any(saved.autoencoder for saved in manifest.methods.values()):
        items.append(
            "The autoencoder's decoder, which turns any stored embeddings back into a blurred image of the lungs."
        )
    items.append(
        "Network weights, trees' split points, principal components, the features' centres and scales, "
        "and the ranges and metadata values above. All were learned from the training scans."
    )
    yield "\n".join(f"- {line}" for line in items)
    yield "Check that your data agreement covers these before you pass the directory on."


def _format_table(header: Iterable[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[_escape_markdown(str(cell)) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escape_markdown(text: str) -> str:
    """Column names and categories are the user's, and must not become markup."""
    return re.sub(r"[\\`*\[\]<>|&~]|(?<!\w)_", r"\\\g<0>", " ".join(text.split()))
