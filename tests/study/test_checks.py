from dataclasses import replace

import pytest

from tbpipe.imaging.reading import read_scan
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan_metrics import ScanMetrics, compute_scan_metrics
from tbpipe.study.checks import CheckedScan, find_cohort_issues
from tests.imaging.chests import get_test_chest, reorient_volume, save_volume


def make_scans(site, count=30, right_excess=0.05, axes="LAS"):
    metrics = {"shape": (9, 9, 9), "spacing_mm": (1, 1, 1), "right_ml": 2000, "left_ml": 2000, "stored_axes": axes}
    cues = {"right_excess": right_excess, "spine_behind_mm": 30, "base_excess_mm": 40}
    names = [f"{site}{axes}{i}" for i in range(count)]
    return [CheckedScan(name, name, site, "train", ScanMetrics(content=name, **metrics, **cues)) for name in names]


def test_duplicate_scan_error_names_the_test_set_copy():
    scans = make_scans("A")
    (issue,) = find_cohort_issues([replace(scans[3], scan="copy", patient="other", set="test"), *scans])
    assert (issue.level, issue.scan) == ("error", "copy")
    assert "'copy' and 'ALAS3' are the same scan" in issue.message


def test_flipped_group_is_detected_among_valid_groups():
    (issue,) = find_cohort_issues(
        make_scans("A", 200) + make_scans("B", 200, axes="LPS") + make_scans("B", right_excess=-0.05)
    )
    assert issue.level == "error"
    for expected in ("site 'B'", "say LAS", "left-right", "Write RAS", "`reading.orientation`"):
        assert expected in issue.message


def test_orientation_override_suppresses_flip_error():
    flipped_scans = make_scans("A", right_excess=-0.05)
    assert "set LAS=LAS" in find_cohort_issues(flipped_scans)[0].message
    update = {"axes_are_stated": True}
    assert not find_cohort_issues(
        [replace(scan, metrics=scan.metrics.model_copy(update=update)) for scan in flipped_scans]
    )


@pytest.mark.parametrize(
    ("rule", "is_overridden"), [("LPS", True), ("LPS=LPS", True), ("none=LPS", False), ("RPS=LPS", False)]
)
def test_orientation_rule_applies_only_to_matching_headers(tmp_path, rule, is_overridden):
    scan, mask = get_test_chest()
    path = save_volume(tmp_path / "scan.nii", *reorient_volume(scan.hu, scan.affine, "LPS"))
    assert (
        compute_scan_metrics(read_scan(path, ReadingSettings(orientation=rule)), mask).axes_are_stated == is_overridden
    )


def test_repeated_visits_of_few_patients_do_not_trigger_flip_error():
    flipped_scans = make_scans("A", right_excess=-0.05)
    assert not find_cohort_issues([replace(scan, patient=str(i % 3)) for i, scan in enumerate(flipped_scans)])
