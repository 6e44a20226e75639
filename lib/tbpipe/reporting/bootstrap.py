"""The paired bootstrap over patients: all metrics of a set of scans are computed on the same resamples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

Weights = NDArray[np.float32]
"""Sample weights of shape (scan_count, 1 + resample_count). Column 0 is the original cohort, with all weights 1."""

Reduction = Callable[..., NDArray[np.float64]]
"""A NumPy reduction that takes `axis`, such as `np.mean`."""


@dataclass(frozen=True)
class Interval:
    """A point estimate with its 95% confidence interval. Undefined fields are NaN."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Estimate:
    """A metric on the original cohort and on each resample."""

    values: NDArray[np.float64]
    """One value per column of `Weights`, NaN where the metric is undefined."""
    reliable: bool = True

    @property
    def value(self) -> float:
        return float(self.values[0])

    @property
    def is_defined(self) -> bool:
        return not np.isnan(self.value)

    @cached_property
    def interval(self) -> Interval:
        """The percentile interval over the resamples in which the metric is defined."""
        resampled = self.values[1:][~np.isnan(self.values[1:])]
        low, high = np.percentile(resampled, [2.5, 97.5]) if len(resampled) else (np.nan, np.nan)
        return Interval(self.value, float(low), float(high))

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.values - other.values, self.reliable and other.reliable)


def resample_patients(patients: ArrayLike, resample_count: int, seed: int) -> Weights:
    """Sample patients with replacement, each with all their scans. `patients` holds one patient id per scan."""
    patient_ids, patient_indices = np.unique(patients, return_inverse=True)
    patient_count = len(patient_ids)
    rng = np.random.default_rng(seed)
    counts = np.ones((1 + resample_count, patient_count), dtype=np.float32)
    for row in counts[1:]:
        row[:] = np.bincount(rng.integers(patient_count, size=patient_count), minlength=patient_count)
    return np.ascontiguousarray(counts.T[patient_indices])


def combine_estimates(estimates: Sequence[Estimate], reduction: Reduction = np.mean) -> Estimate:
    """Apply `reduction` across `estimates`, separately for each resample."""
    values = reduction([estimate.values for estimate in estimates], axis=0)
    return Estimate(values, all(estimate.reliable for estimate in estimates))


def average_defined_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of the defined `estimates`. The result is undefined if all of them are."""
    return combine_estimates([estimate for estimate in estimates if estimate.is_defined] or estimates)


def divide_or_nan(numerator: NDArray, denominator: NDArray) -> NDArray[np.float64]:
    """Divide elementwise, with NaN where `denominator` is 0."""
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator != 0)
