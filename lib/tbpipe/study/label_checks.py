"""Warnings about the reliability of a study's scores, derived from the sample sheet alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from tbpipe.study.checks import ValidationIssue
from tbpipe.study.config import Config
from tbpipe.study.sample import Sample, collect_labels
from tbpipe.study.targets import UNKNOWN, Target, get_target_columns

MIN_RELIABLE_PATIENTS = 10
"""With fewer patients in a class, bootstrap intervals are too narrow."""


def find_label_issues(config: Config, samples: Sequence[Sample]) -> list[ValidationIssue]:
    """Return warnings about missing patient ids, rare labels and constant metadata. None of them stops a run."""
    included_samples = [sample for sample in samples if sample.set != "exclude"]
    train_samples = [sample for sample in included_samples if sample.set == "train"]
    messages = list(_check_patient_ids(included_samples))
    for name, target in config.targets.items():
        messages += _check_label_counts(name, target, train_samples)
    messages += [
        f"The metadata column '{column}' has the same value, or none, for all training scans, so it is uninformative."
        for column in config.metadata
        if train_samples and len({sample.metadata[column] for sample in train_samples}) == 1
    ]
    return [ValidationIssue("warning", message) for message in messages]


def _check_patient_ids(samples: Sequence[Sample]) -> Iterator[str]:
    missing_count = sum(not sample.cells.get("patient") for sample in samples)
    if missing_count:
        prefix = "No patients are named" if missing_count == len(samples) else f"{missing_count} scans name no patient"
        yield (
            f"{prefix}, so each scan was taken to be a different person. If anyone was scanned twice, the scores "
            "are too high: fill in the sample sheet's `patient` column and run `tbpipe folds`."
        )


def _check_label_counts(name: str, target: Target, train_samples: Sequence[Sample]) -> Iterator[str]:
    labeled_samples = [sample for sample in train_samples if sample.labels[name] != UNKNOWN]
    if len(labeled_samples) < len(train_samples):
        yield (
            f"{len(train_samples) - len(labeled_samples)} of {len(train_samples)} training scans "
            f"have no label for '{name}'. They are predicted, but neither trained on nor scored for that target."
        )
    patients = np.array([sample.patient for sample in labeled_samples])
    folds = np.array([sample.fold for sample in labeled_samples])
    for column, y_true in zip(
        get_target_columns(name, target), collect_labels(labeled_samples, {name: target}).binary.T, strict=True
    ):
        positive_count = len(set(patients[y_true == 1]))
        negative_count = len(set(patients[y_true == 0]))
        counts_text = f"{positive_count} positive and {negative_count} negative training patients"
        # AUC compares scans within a fold, and a fold's model needs both classes from the other folds.
        if min(positive_count, negative_count) < 2 or not set(folds[y_true == 1]) & set(folds[y_true == 0]):
            yield (
                f"The target '{column}' is too rare to evaluate, with {counts_text}. "
                "The other targets are not affected."
            )
        elif min(positive_count, negative_count) < MIN_RELIABLE_PATIENTS:
            yield f"The target '{column}' is rare, with {counts_text}, so its intervals are unreliable."
