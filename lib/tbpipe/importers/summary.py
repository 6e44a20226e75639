"""Plain-text summaries of a cohort, its folds and its images."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from tbpipe.imaging.scan_metrics import ScanMetrics
from tbpipe.study.config import Config
from tbpipe.study.sample import Sample
from tbpipe.study.targets import UNKNOWN, Target


def describe_cohort(config: Config, samples: Sequence[Sample]) -> str:
    included_samples = [sample for sample in samples if sample.set != "exclude"]
    set_counts = Counter(sample.set for sample in samples)
    lines = [
        f"{len(included_samples)} scans of {len({sample.patient for sample in included_samples})} patients: "
        f"{set_counts['train']} train, {set_counts['test']} test, and {set_counts['exclude']} more excluded.",
        f"{sum(sample.mask is not None for sample in included_samples)} have a mask; any others will be segmented.",
    ]
    if site_counts := Counter(sample.site for sample in included_samples if sample.site):
        lines.append("Sites: " + ", ".join(f"{site} ({count})" for site, count in sorted(site_counts.items())))
    lines.append("Metadata: " + (", ".join(f"{name} ({kind})" for name, kind in config.metadata.items()) or "none"))
    subsets = [subset for subset in ("train", "test") if set_counts[subset]]
    rows = [
        [name, target.kind, _format_positive_classes(target), target.side or "-"]
        + [
            _format_class_counts(name, target, [sample for sample in included_samples if sample.set == subset])
            for subset in subsets
        ]
        for name, target in config.targets.items()
    ]
    return "\n".join([*lines, "", _format_table([["target", "kind", "positive", "side", *subsets], *rows])])


def describe_folds(config: Config, samples: Sequence[Sample]) -> str:
    fold_indices = sorted({sample.fold for sample in samples if sample.fold is not None})
    folds = [[sample for sample in samples if sample.fold == fold_index] for fold_index in fold_indices]
    rows = [
        ["fold", *map(str, fold_indices)],
        ["scans", *(str(len(fold)) for fold in folds)],
        ["patients", *(str(len({sample.patient for sample in fold})) for fold in folds)],
    ]
    for name, target in config.targets.items():
        titles = (
            [f"{name}: {label}" for label in target.classes] if target.kind == "multiclass" else [f"{name}: positive"]
        )
        for title, is_positive in zip(titles, target.membership.T, strict=True):
            labels = [[sample.labels[name] for sample in fold if sample.labels[name] != UNKNOWN] for fold in folds]
            rows.append([title, *(f"{is_positive[fold].sum():.0f}" for fold in labels)])
    return _format_table(rows)


def describe_images(scan_metrics: Sequence[ScanMetrics]) -> str:
    values_by_name: dict[str, list[float]] = {
        "slices": [float(metrics.shape[2]) for metrics in scan_metrics],
        "pixel size, mm": [metrics.spacing_mm[0] for metrics in scan_metrics],
        "slice spacing, mm": [metrics.spacing_mm[2] for metrics in scan_metrics],
        "lung volume, ml": [round(metrics.right_ml + metrics.left_ml) for metrics in scan_metrics],
    }
    rows = [
        [name, *(f"{round(statistic(values), 2):g}" for statistic in (min, median, max))]
        for name, values in values_by_name.items()
    ]
    axes_text = ", ".join(
        f"{axes} ({count})" for axes, count in Counter(metrics.stored_axes for metrics in scan_metrics).most_common()
    )
    return (
        _format_table([[f"{len(scan_metrics)} scans read", "min", "median", "max"], *rows])
        + f"\nStored as: {axes_text}"
    )


def _format_positive_classes(target: Target) -> str:
    return "-" if target.kind == "multiclass" else ", ".join(target.positive or target.classes[1:])


def _format_class_counts(name: str, target: Target, samples: Sequence[Sample]) -> str:
    counts = Counter(sample.labels[name] for sample in samples)
    parts = [
        f"{label}: {counts[index]}" for index, label in enumerate(target.classes) if counts[UNKNOWN] < len(samples)
    ]
    return ", ".join(parts + [f"unknown: {counts[UNKNOWN]}"] * (counts[UNKNOWN] > 0))


def _format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
