"""Summary statistics of one variable in one set of scans, with suppression of what describes only a few patients."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

MIN_SET_PATIENTS = 10
"""A variable is summarized only in a set in which this many patients have a value."""
MIN_CELL_PATIENTS = 5
"""A count is shown only if it is 0 or covers this many patients."""
MAX_PATIENT_FRACTION = 0.25
"""A patient with this fraction of the values could determine the quartiles alone."""

type Observations[T] = Sequence[tuple[str, T]]
"""The patient id and the value of each scan that has a value."""


def count_patients[T](observations: Observations[T]) -> int:
    return len({patient for patient, _ in observations})


def compute_quartiles(observations: Observations[float]) -> tuple[float, float, float] | None:
    """Return the three quartiles, or None if they are suppressed.

    They are rounded to the second significant digit of the interquartile range, but at most to integers.
    """
    scan_counts = Counter(patient for patient, _ in observations)
    if len(scan_counts) < MIN_SET_PATIENTS or max(scan_counts.values()) >= MAX_PATIENT_FRACTION * len(observations):
        return None
    first, median, third = np.quantile([value for _, value in observations], [0.25, 0.5, 0.75]).tolist()
    scale = third - first if not math.isclose(first, third, rel_tol=1e-4) else abs(median) / 10 or 1
    decimals = max(1 - math.floor(math.log10(scale)), 0)
    return round(first, decimals), round(median, decimals), round(third, decimals)


def list_common_categories(observations_by_set: Iterable[Observations[str]]) -> list[str]:
    """Return the sorted categories that `MIN_CELL_PATIENTS` patients of one set have. A rarer name may identify one."""
    common: set[str] = set()
    for observations in observations_by_set:
        patient_counts = Counter(category for _, category in set(observations))
        common |= {category for category, count in patient_counts.items() if count >= MIN_CELL_PATIENTS}
    return sorted(common)


def count_categories(observations: Observations[str], categories: Sequence[str]) -> Mapping[str, int | None]:
    """Return the scan count of each of `categories`, which cover all `observations`, or None where it is suppressed.

    The total is public, so the next smallest count is suppressed too if subtraction would reveal a rare one.
    """
    if count_patients(observations) < MIN_SET_PATIENTS:
        return dict.fromkeys(categories)
    scan_counts = Counter(category for _, category in observations)
    patient_counts = Counter(category for _, category in set(observations))
    ascending = sorted((category for category in categories if scan_counts[category]), key=patient_counts.__getitem__)
    suppressed = [category for category in ascending if patient_counts[category] < MIN_CELL_PATIENTS]
    if 0 < count_patients([pair for pair in observations if pair[1] in suppressed]) < MIN_CELL_PATIENTS:
        suppressed = ascending[: len(suppressed) + 1]
    return {category: None if category in suppressed else scan_counts[category] for category in categories}
