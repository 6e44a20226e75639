"""Detect metadata columns that leak a target."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from math import comb

from tbpipe.io.tables import normalize_column_name
from tbpipe.study.config import Config
from tbpipe.study.imageclef import GRADE_COLUMN, HIGH_OR_LOW_COLUMN
from tbpipe.study.sample import Sample
from tbpipe.study.targets import UNKNOWN, Target


def find_metadata_leaks(config: Config, samples: Sequence[Sample]) -> list[str]:
    """Return an error message for each metadata column that determines a target."""
    train_samples = [sample for sample in samples if sample.set == "train"]
    return [
        f"the metadata column '{column}' leaks the target '{name}' ('{target.column}'), "
        "so its scores would be invalid. Remove it from the metadata."
        for column in config.metadata
        for name, target in config.targets.items()
        if _is_same_label(column, target) or _determines_label(column, name, target, train_samples)
    ]


def _is_same_label(column: str, target: Target) -> bool:
    keys = {normalize_column_name(column), normalize_column_name(target.column)}
    return len(keys) == 1 or keys == {normalize_column_name(GRADE_COLUMN), normalize_column_name(HIGH_OR_LOW_COLUMN)}


def _determines_label(column: str, name: str, target: Target, samples: Sequence[Sample]) -> bool:
    # Repeated scans of a patient are not independent observations.
    observations = {(sample.patient, sample.metadata[column], sample.labels[name]) for sample in samples}
    values_by_class = defaultdict(list)
    for _, value, label in observations:
        if value is not None and label != UNKNOWN:
            values_by_class[label].append(value)
    for is_positive in target.membership.T:
        positive_values = [value for label, values in values_by_class.items() if is_positive[label] for value in values]
        negative_values = [
            value for label, values in values_by_class.items() if not is_positive[label] for value in values
        ]
        if positive_values and negative_values and _is_separable(positive_values, negative_values):
            return True
    return False


def _is_separable(positive_values: Collection, negative_values: Collection) -> bool:
    """Return whether the values separate the two classes perfectly, and that is unlikely to be due to chance."""
    if not set(positive_values).isdisjoint(negative_values):
        return False
    labeling_count = comb(len(positive_values) + len(negative_values), len(positive_values))
    unique_count = len({*positive_values, *negative_values})
    if unique_count == 2:
        return labeling_count > 2 * 100
    is_threshold_separable = isinstance(min(positive_values), float) and (
        max(negative_values) < min(positive_values) or max(positive_values) < min(negative_values)
    )
    return labeling_count > (2 if is_threshold_separable else 2**unique_count) * 10_000
