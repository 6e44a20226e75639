"""What the training scans were like, and how a new scan differs from them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from tbpipe.imaging.scan_metrics import ScanMetrics
from tbpipe.settings import Settings
from tbpipe.study.config import MetadataKind
from tbpipe.study.sample import MetadataValue

PERCENTILES = (2.5, 97.5)
RANGE_TOLERANCE = 0.5
"""How far outside the reference range a value must lie to be an outlier, as a fraction of that range."""


class MonitoredMetric(NamedTuple):
    title: str
    unit: str
    min_tolerance: float
    """For a cohort from one scanner, whose range has no width."""
    hint: str = ""


FLIPPED_HINT = "Check that the file's orientation is right."
MONITORED_METRICS = {
    "pixel_mm": MonitoredMetric("pixel size", "mm", 0.3),
    "slice_mm": MonitoredMetric("slice spacing", "mm", 1),
    "lung_ml": MonitoredMetric("volume of the lung mask", "ml", 500),
    "right_excess_pct": MonitoredMetric("excess of the right lung over the left", "%", 10),
    "spine_behind_mm": MonitoredMetric("distance of the spine behind the body's centre", "mm", 25, FLIPPED_HINT),
    "base_excess_mm": MonitoredMetric("excess width of the lungs' base over their apex", "mm", 30, FLIPPED_HINT),
    "right_median_hu": MonitoredMetric("median density of the right lung", "HU", 50),
    "left_median_hu": MonitoredMetric("median density of the left lung", "HU", 50),
    "blood_hu": MonitoredMetric("density of blood", "HU", 50, "Contrast agent changes it."),
}


class Range(Settings):
    """The middle 95% of the training scans."""

    low: float
    high: float

    def is_outlier(self, value: float, min_tolerance: float = 0) -> bool:
        tolerance = max(RANGE_TOLERANCE * (self.high - self.low), min_tolerance)
        return value < self.low - tolerance or value > self.high + tolerance

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys(map(format_number, (self.low, self.high))))


class Cohort(Settings):
    scans: int
    patients: int
    sites: int
    folds: int
    supplied_masks: int
    """How many scans came with a mask; the others were segmented."""
    traits: dict[str, Range]
    measurements: dict[str, Range]
    """Empty unless the study measured its scans."""
    numbers: dict[str, Range]
    """By numeric metadata column."""
    categories: dict[str, tuple[str, ...]]

    @classmethod
    def describe(
        cls,
        counts: Mapping[str, int],
        metrics: Sequence[ScanMetrics],
        measurements: Sequence[Mapping[str, float]],
        metadata: Sequence[Mapping[str, MetadataValue]],
        kinds: Mapping[str, MetadataKind],
    ) -> Self:
        numeric = [name for name, kind in kinds.items() if kind == "numeric"]
        return cls(
            **counts,
            traits=_compute_ranges([get_monitored_metrics(scan) for scan in metrics]),
            measurements=_compute_ranges(measurements),
            # The whole range, since a rare 1 in a column of 0 and 1 is nothing unusual.
            numbers=_compute_ranges([{name: row[name] for name in numeric} for row in metadata], (0, 100)),
            categories={
                name: tuple(sorted({str(row[name]) for row in metadata if row[name] is not None}))
                for name in kinds
                if name not in numeric
            },
        )

    def describe_image_outliers(self, metrics: ScanMetrics, measurements: Mapping[str, float]) -> Iterator[str]:
        values, ranges = {**measurements, **get_monitored_metrics(metrics)}, self.measurements | self.traits
        for name, metric in MONITORED_METRICS.items():
            if name in values and name in ranges and ranges[name].is_outlier(values[name], metric.min_tolerance):
                yield (
                    f"Unlike the training cohort: the {metric.title} is {format_number(values[name])} {metric.unit}, "
                    f"against {ranges[name]} {metric.unit}. {metric.hint}"
                ).strip()

    def describe_metadata_outliers(self, metadata: Mapping[str, MetadataValue]) -> Iterator[str]:
        for name, value in metadata.items():
            if isinstance(value, float) and name in self.numbers and self.numbers[name].is_outlier(value):
                yield f"Unlike the training cohort: {name} is {value:g}, against {self.numbers[name]}. Check its unit."
            elif isinstance(value, str) and value not in (known := self.categories.get(name, ())):
                yield (
                    f"Unlike the training cohort: {name} is '{value}', which no training scan had, "
                    f"so it counts as missing. They had: {', '.join(known[:10])}."
                )


def get_monitored_metrics(metrics: ScanMetrics) -> dict[str, float]:
    return {
        "pixel_mm": max(metrics.spacing_mm[:2]),
        "slice_mm": metrics.spacing_mm[2],
        "lung_ml": metrics.right_ml + metrics.left_ml,
        "right_excess_pct": 100 * (metrics.right_ml - metrics.left_ml) / max(metrics.right_ml + metrics.left_ml, 1),
        "spine_behind_mm": metrics.spine_behind_mm,
        "base_excess_mm": metrics.base_excess_mm,
    }


def format_number(value: float) -> str:
    """Format with no decimals from 10 up, and with two significant digits below."""
    if math.isnan(value):
        return "\N{EN DASH}"
    return f"{round(value, 0 if abs(value) >= 10 else 1 if abs(value) >= 1 else 2) + 0:g}"


def _compute_ranges(
    rows: Sequence[Mapping[str, MetadataValue]], percentiles: tuple[float, float] = PERCENTILES
) -> dict[str, Range]:
    ranges = {}
    for name in rows[0] if rows else ():
        values = np.array([row[name] for row in rows], dtype=float)
        if len(known := values[np.isfinite(values)]):
            low, high = (float(f"{bound:.4g}") for bound in np.percentile(known, percentiles))
            ranges[name] = Range(low=low, high=high)
    return ranges
