"""Checks across all images of a cohort. They use no labels, so editing a label does not rerun them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tbpipe.imaging.qc.summary import summarize_qc_flags
from tbpipe.imaging.scan_metrics import ScanMetrics, correct_orientation, find_flipped_axes


@dataclass(frozen=True)
class ValidationIssue:
    level: Literal["error", "warning"]
    message: str
    """A self-contained message that names the scan or file, the cause and the remedy."""
    scan: str | None = None
    """The id of the scan whose exclusion would resolve the issue, if any."""


@dataclass(frozen=True)
class CheckedScan:
    scan: str
    patient: str
    site: str | None
    set: str
    metrics: ScanMetrics


def find_cohort_issues(scans: Sequence[CheckedScan]) -> list[ValidationIssue]:
    """Return errors for duplicate scans and for groups of scans whose orientation is flipped."""
    included_scans = [scan for scan in scans if scan.set != "exclude"]
    return _find_duplicate_scans(included_scans) + _find_flipped_groups(included_scans)


def get_qc_warnings(scans: Sequence[CheckedScan]) -> list[ValidationIssue]:
    """Return one warning per QC flag that any scan has. None of them stops a study or excludes a scan."""
    flags_by_scan = {scan.scan: scan.metrics.qc_flags for scan in scans if scan.set != "exclude"}
    return [ValidationIssue("warning", paragraph) for paragraph in summarize_qc_flags(flags_by_scan)]


def _find_duplicate_scans(scans: Sequence[CheckedScan]) -> list[ValidationIssue]:
    originals_by_hash: dict[str, CheckedScan] = {}
    issues = []
    # Training scans come first, so that excluding the duplicates never changes the training data.
    for scan in sorted(scans, key=lambda scan: scan.set != "train"):
        original = originals_by_hash.setdefault(scan.metrics.content, scan)
        if original is not scan:
            sets_text = f", in {scan.set} and in {original.set}" if scan.set != original.set else ""
            message = (
                f"'{scan.scan}' and '{original.scan}' are the same scan under two ids{sets_text}. "
                "Exclude one, or correct its `image` in the sample sheet."
            )
            issues.append(ValidationIssue("error", message, scan.scan))
    return issues


def _find_flipped_groups(scans: Sequence[CheckedScan]) -> list[ValidationIssue]:
    # One scan per patient, since a patient's visits share their anatomy.
    groups: dict[tuple[str | None, str], dict[str, ScanMetrics]] = defaultdict(dict)
    for scan in scans:
        if not scan.metrics.axes_are_stated:
            groups[scan.site, scan.metrics.stored_axes].setdefault(scan.patient, scan.metrics)
    issues = []
    for (site, axes), metrics_by_patient in groups.items():
        if flipped_axes := find_flipped_axes(list(metrics_by_patient.values())):
            corrected_axes = correct_orientation(axes, flipped_axes)
            site_text = f" from site '{site}'" if site else ""
            message = (
                f"The scans of {len(metrics_by_patient)} patients{site_text} whose headers say {axes} are flipped "
                f"{' and '.join(flipped_axes)}, by their anatomy. Write {corrected_axes} in their rows of the "
                "sample sheet's `orientation` column, "
                f"or set `reading.orientation` to {axes}={corrected_axes} for all sites. "
                f"If you have verified the headers, set {axes}={axes} there instead."
            )
            issues.append(ValidationIssue("error", message))
    return issues
