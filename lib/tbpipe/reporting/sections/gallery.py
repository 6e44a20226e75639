"""A thumbnail of every scan with its mask, within a size limit. Flagged scans and outliers come first."""

import io
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import pandas as pd
from PIL import Image

from tbpipe.imaging.qc.flags import format_qc_flags
from tbpipe.imaging.scan_metrics import ScanMetrics
from tbpipe.reporting.blocks import Gallery, Thumbnail
from tbpipe.reporting.comparison import CohortScan

MAX_GALLERY_BYTES = 11_000_000
"""Before base64 encoding, which adds a third."""
FULL_SIZE_COUNT = 60
"""The number of leading thumbnails that are never recompressed."""
_COMPRESSION_LEVELS = ((1.0, 60), (0.75, 50), (0.5, 50))
"""Pairs of a scale factor and a JPEG quality, tried in order."""
OUTLIER_THRESHOLD = 3.5
"""In robust standard deviations from the cohort's median."""
_MIN_LOG_STD = 0.08
"""Without this floor, every other scan would be an outlier in a cohort where most scans have the same protocol."""


def build_scan_gallery(
    scans: Sequence[CohortScan], scan_metrics: Mapping[str, ScanMetrics], images: Mapping[str, bytes]
) -> Gallery:
    """Build the gallery from the QC metrics and the JPEG images, both keyed by scan id."""
    data = _rank_outliers(scans, [scan_metrics[scan.scan] for scan in scans])
    jpegs = _fit_size_limit([images[scan_id] for scan_id in data.scan])
    thumbnails = [
        Thumbnail(
            jpeg,
            row["scan"],
            "; ".join(filter(None, [*row["qc_flags"].split(";"), row["unusual"]]))
            or f"{row['right_ml']:.0f} + {row['left_ml']:.0f} ml",
            bool(row["qc_flags"] or row["unusual"]),
        )
        for jpeg, row in zip(jpegs, data.to_dict("records"), strict=False)
    ]
    marked_count = ((data.qc_flags != "") | (data.unusual != "")).sum()
    caption = (
        "Each scan with its mask, the right lung blue and the left orange, and the lungs' volumes. Scans with QC "
        "flags come first, then the most atypical in volume, balance or geometry. "
        + (
            f"Flagged scans and outliers are marked: {marked_count:,}."
            if marked_count
            else "None is flagged or an outlier."
        )
    )
    if omitted_count := len(data) - len(thumbnails):
        caption += f" The {omitted_count:,} most typical are omitted, to keep the page small."
    return Gallery("scans", caption, thumbnails, data, visible_count=18)


def _rank_outliers(scans: Sequence[CohortScan], scan_metrics: Sequence[ScanMetrics]) -> pd.DataFrame:
    """Return the rows of scans.csv, sorted by QC flag and then by ``oddness``, the largest robust z-score."""
    right_ml, left_ml = np.array([(metrics.right_ml, metrics.left_ml) for metrics in scan_metrics]).T
    spacing_mm = np.array([metrics.spacing_mm for metrics in scan_metrics])
    length_mm = spacing_mm[:, 2] * [metrics.shape[2] for metrics in scan_metrics]
    values_by_template = {
        "lung volume {:.0f} ml": right_ml + left_ml,
        "right lung {:.3g} times the left": (right_ml + 1) / (left_ml + 1),
        "slices of {:.3g} mm": spacing_mm[:, 2],
        "pixels of {:.2g} mm": spacing_mm[:, 0],
        "scan length {:.0f} mm": length_mm,
    }
    log_values = np.log(np.maximum(list(values_by_template.values()), 1e-6))
    deviations = np.abs(log_values - np.median(log_values, axis=1, keepdims=True))
    z_scores = deviations / np.maximum(1.4826 * np.median(deviations, axis=1, keepdims=True), _MIN_LOG_STD)
    reasons = [
        "; ".join(
            template.format(values[scan_index])
            for (template, values), z_score in zip(values_by_template.items(), scan_z_scores, strict=True)
            if z_score > OUTLIER_THRESHOLD
        )
        for scan_index, scan_z_scores in enumerate(z_scores.T)
    ]
    data = pd.DataFrame([(scan.scan, scan.set, scan.site) for scan in scans], columns=["scan", "set", "site"])
    data = data.assign(right_ml=right_ml, left_ml=left_ml, slice_mm=spacing_mm[:, 2], length_mm=length_mm.round(1))
    data = data.assign(oddness=z_scores.max(0).round(2), unusual=reasons)
    data = data.assign(qc_flags=[format_qc_flags(metrics.qc_flags) for metrics in scan_metrics])
    # Sort by each scan's rarest flag, so that a missing lung precedes a flag that the whole cohort has.
    flag_counts = Counter(flag.name for metrics in scan_metrics for flag in metrics.qc_flags)
    min_counts = [
        min((flag_counts[flag.name] for flag in metrics.qc_flags), default=np.inf) for metrics in scan_metrics
    ]
    return data.iloc[np.lexsort((-data.oddness, min_counts))]


def _fit_size_limit(jpegs: list[bytes]) -> list[bytes]:
    """Recompress the images after the first `FULL_SIZE_COUNT` as needed. If that is not enough, drop the last ones."""
    head = jpegs[:FULL_SIZE_COUNT]
    tail = jpegs[FULL_SIZE_COUNT:]
    available_bytes = MAX_GALLERY_BYTES - sum(map(len, head))
    if sum(map(len, tail)) > available_bytes:
        sample = tail[:: max(len(tail) // 30, 1)]
        sufficient_levels = (
            level
            for level in _COMPRESSION_LEVELS
            if np.mean([len(_recompress_jpeg(jpeg, *level)) for jpeg in sample]) * len(tail) < 0.95 * available_bytes
        )
        scale, quality = next(sufficient_levels, _COMPRESSION_LEVELS[-1])
        tail = [_recompress_jpeg(jpeg, scale, quality) for jpeg in tail]
    return head + tail[: bisect_right(list(accumulate(map(len, tail))), available_bytes)]


def _recompress_jpeg(jpeg: bytes, scale: float, quality: int) -> bytes:
    image = Image.open(io.BytesIO(jpeg))
    image.thumbnail((image.width * scale, image.height * scale))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, optimize=True)
    return buffer.getvalue()
