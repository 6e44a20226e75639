"""Per-scan metrics for the cohort checks, and detection of flipped axes in a group of scans."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.body import SAMPLE_MM, compute_body_mask
from tbpipe.imaging.qc.detection import find_qc_flags
from tbpipe.imaging.qc.flags import QcFlag
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan
from tbpipe.io.geometry import compute_sampling_index
from tbpipe.settings import Settings

AXES = ("left-right", "anterior-posterior", "superior-inferior")
MIN_GROUP_SIZE = 20
"""Anatomy varies too much to infer a flip from fewer scans."""

_MIN_POSITIVE_RATE = 0.65
"""The minimum rate of a positive cue in a correctly oriented group. Of 31 patients, 25, 27 and 31 had the three cues;
disease lowers the rate."""
_SIGNIFICANCE_LEVEL = 0.002
"""The probability of reporting a flip in a group whose rate of positive cues is `_MIN_POSITIVE_RATE`."""
_BONE_HU = 200


class ScanMetrics(Settings):
    shape: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]
    stored_axes: str
    right_ml: float
    left_ml: float
    content: str
    """A digest of the voxels, independent of the file's format and axis order."""
    axes_are_stated: bool = False
    """Whether `stored_axes` come from `reading.orientation` and not from the header."""
    right_excess: float = 0
    """Right minus left lung volume, as a fraction of their sum."""
    spine_behind_mm: float = 0
    """The posterior offset of the bone near the midline from the body's center."""
    base_excess_mm: float = 0
    """The lungs' width near the base minus their width near the apex."""
    qc_flags: tuple[QcFlag, ...] = ()

    @property
    def cues(self) -> tuple[float, float, float]:
        """One value for each of `AXES`: positive in most patients, and 0 if it cannot be measured."""
        return self.right_excess, self.spine_behind_mm, self.base_excess_mm


def compute_scan_metrics(scan: Scan, mask: Mask) -> ScanMetrics:
    right_ml, left_ml = (np.count_nonzero(mask == side) * scan.voxel_ml for side in (RIGHT, LEFT))
    strides = compute_sampling_index(scan.spacing_mm, SAMPLE_MM)
    step_mm = scan.spacing_mm * [stride.step for stride in strides]
    has_lung = mask[strides].any(axis=(0, 1))
    hu = scan.hu[strides][:, :, has_lung]
    lungs = mask[strides][:, :, has_lung] > 0
    return ScanMetrics(
        shape=scan.hu.shape,
        spacing_mm=tuple(scan.spacing_mm.round(4)),
        stored_axes=scan.stored_axes,
        axes_are_stated=scan.header_axes is not None,
        right_ml=round(right_ml, 1),
        left_ml=round(left_ml, 1),
        content=_compute_digest(scan.hu),
        # Sides are assigned by position, so this compares the lungs on the header's right and left.
        right_excess=round((right_ml - left_ml) / (right_ml + left_ml), 4) if right_ml and left_ml else 0,
        spine_behind_mm=round(_measure_spine_offset_mm(hu, step_mm), 1),
        base_excess_mm=round(_measure_base_excess(lungs) * step_mm[0], 1),
        qc_flags=find_qc_flags(scan, mask),
    )


def find_flipped_axes(metrics: Sequence[ScanMetrics]) -> list[str]:
    """Return the `AXES` along which a group of scans with the same stored orientation is significantly flipped."""
    # Duplicates of a scan count as one observation.
    cues = np.array([scan.cues for scan in {scan.content: scan for scan in metrics}.values()]).reshape(-1, 3)
    positive_counts = np.count_nonzero(cues > 0, axis=0)
    measured_counts = np.count_nonzero(cues, axis=0)
    return [
        axis
        for index, axis in enumerate(AXES)
        if _is_significantly_flipped(int(positive_counts[index]), int(measured_counts[index]))
    ]


def correct_orientation(stored_axes: str, flipped: Sequence[str]) -> str:
    """Return the value of `reading.orientation` that undoes the `flipped` axes of scans read as `stored_axes`."""
    letters = "".join(pair for axis, pair in zip(AXES, ("RL", "AP", "SI"), strict=True) if axis in flipped)
    return stored_axes.translate({ord(letter): letters[index ^ 1] for index, letter in enumerate(letters)})


def _is_significantly_flipped(positive_count: int, scan_count: int) -> bool:
    # A one-sided binomial test. In a large cohort any deficit is significant, so a clear majority must be negative too.
    if scan_count < MIN_GROUP_SIZE or positive_count > 0.4 * scan_count:
        return False
    p_value = sum(
        math.exp(
            math.log(math.comb(scan_count, k))
            + k * math.log(_MIN_POSITIVE_RATE)
            + (scan_count - k) * math.log(1 - _MIN_POSITIVE_RATE)
        )
        for k in range(positive_count + 1)
    )
    return p_value < _SIGNIFICANCE_LEVEL


def _compute_digest(hu: NDArray[np.float32]) -> str:
    digest = hashlib.sha256(repr(hu.shape).encode())
    for k in range(hu.shape[2]):
        digest.update(np.rint(hu[:, :, k]).clip(max=32767).astype("<i2").tobytes(order="F"))
    return digest.hexdigest()[:20]


def _measure_spine_offset_mm(hu: NDArray, step_mm: NDArray) -> float:
    body = compute_body_mask(hu)
    if not body.any():
        return 0
    x, y = (np.average(np.arange(body.shape[axis]), weights=body.sum(axis=(1 - axis, 2))) for axis in (0, 1))
    bone = (hu[np.abs(np.arange(len(hu)) - x) * step_mm[0] < 25] > _BONE_HU).sum(axis=(0, 2))
    return float((y - np.average(np.arange(len(bone)), weights=bone)) * step_mm[1]) if bone.any() else 0


def _measure_base_excess(lungs: NDArray) -> float:
    """Return the width of both lungs in their lower third minus that in their upper third, in voxels.

    The thirds are by volume. The lowest slices may contain only a recess, or one lung where the other has shrunk.
    """
    projection = lungs.max(axis=1)
    widths = len(projection) - projection[::-1].argmax(axis=0) - projection.argmax(axis=0)
    widths = np.repeat(widths, lungs.sum(axis=(0, 1)))
    third_size = len(widths) // 3
    return float(np.median(widths[:third_size]) - np.median(widths[-third_size:])) if third_size else 0
