import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tbpipe.imaging.qc.flags import QcFlag
from tbpipe.reporting.blocks import Headlines, Text, flatten_blocks
from tbpipe.reporting.bootstrap import Interval
from tbpipe.reporting.comparison import CohortScan, Comparison, ComputeTime, Reconstructions
from tbpipe.reporting.decisions import Predictions
from tbpipe.reporting.evaluation import Evaluation, ScoredScans
from tbpipe.reporting.leaderboard import leaderboard
from tbpipe.reporting.report import build_sections, write_report
from tbpipe.reporting.sections import gallery
from tbpipe.reporting.subgroups import Grouping
from tbpipe.reporting.tables import format_bounds
from tbpipe.study.targets import UNKNOWN, Labels
from tests.reporting.cohorts import (
    BINARY,
    ORDINAL,
    cross_validate,
    make_random_labels,
    make_study_record,
    simulate_probabilities,
    simulate_site_cohort,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_blocks(comparison):
    return list(flatten_blocks([block for section in build_sections(comparison) for block in section.blocks]))


def find_block(blocks, name):
    return next(block for block in blocks if getattr(block, "name", None) == name)


def get_headline_values(comparison):
    blocks = [block for block in build_blocks(comparison) if isinstance(block, Headlines)]
    return [headline.value for block in blocks for headline in block.headlines]


def make_external_evaluation(labels, probabilities_by_method):
    scan_ids = [f"new{index}" for index in range(len(labels))]
    predictions = {
        method: Predictions.at_thresholds(probabilities, dict.fromkeys(probabilities, 0.7))
        for method, probabilities in probabilities_by_method.items()
    }
    return Evaluation(ScoredScans("external", scan_ids, scan_ids, labels), predictions, 200)


@pytest.mark.parametrize(
    ("scan_count", "other_effect_size", "expected"), [(300, 0, "Yes"), (300, 2, "No"), (15, 0, "Too few")]
)
def test_overview_states_whether_the_lead_is_significant(rng, scan_count, other_effect_size, expected):
    labels = make_random_labels({"a": BINARY}, scan_count, rng)
    cv = cross_validate(
        labels,
        {
            "other": simulate_probabilities(labels, other_effect_size, rng),
            "good": simulate_probabilities(labels, 2, rng),
        },
    )
    assert get_headline_values(Comparison([cv]))[1].startswith(expected)


def test_best_method_is_selected_by_cross_validation_and_compared_with_metadata(rng):
    labels = make_random_labels({"a": BINARY}, 200, rng)
    informative = simulate_probabilities(labels, 2, rng)
    uninformative = simulate_probabilities(labels, 0, rng)
    cv = cross_validate(labels, {"metadata": uninformative, "net": informative})
    external = make_external_evaluation(labels, {"metadata": informative, "net": uninformative})
    blocks = build_blocks(Comparison([cv, external]))
    assert blocks[0].headlines[0].value == "net"
    row = find_block(blocks, "difference-from-metadata-cv").data.iloc[0]
    assert row.difference == pytest.approx(
        cv.compute_auc("net", "a").value - cv.compute_auc("metadata", "a").value, abs=1e-6
    )
    assert find_block(blocks, "difference-from-metadata-external").data.difference_high.iloc[0] < 0 < row.difference_low


@pytest.mark.parametrize("is_confounded", [True, False])
def test_overview_warns_of_a_method_that_predicts_only_the_site(rng, is_confounded):
    sites, labels, site_probabilities = simulate_site_cohort(900, rng)
    cv = cross_validate(
        labels, {"net": site_probabilities if is_confounded else simulate_probabilities(labels, 1.1, rng)}
    )
    sections = build_sections(
        Comparison([cv], groups={"site": dict(zip(cv.scans.scans, map(str, sites), strict=True))})
    )
    blocks = flatten_blocks([block for section in sections for block in section.blocks])
    summary = find_block(blocks, "by-site-summary-cv").data.iloc[0]
    assert [summary.group_alone, summary.overall] == pytest.approx([0.78, 0.78], abs=0.04)
    assert summary.within == pytest.approx(0.5 if is_confounded else 0.78, abs=0.05)
    warnings = [block.text for block in sections[0].blocks if isinstance(block, Text) and block.role == "warning"]
    assert ["learned nothing but the site" in warning for warning in warnings] == ([True] if is_confounded else [])


def test_site_only_auc_has_no_label_leakage(rng):
    labels = make_random_labels({"a": BINARY}, 300, rng)
    cv = cross_validate(labels, {"net": simulate_probabilities(labels, 1, rng)})
    sites = {scan: str(index // 3) for index, scan in enumerate(cv.scans.scans)}
    site_only_auc = find_block(
        build_blocks(Comparison([cv], groups={"site": sites})), "by-site-summary-cv"
    ).data.group_alone[0]
    assert site_only_auc == pytest.approx(0.5, abs=0.1)


def test_numeric_subgroup_is_binned_into_tertiles():
    grouping = Grouping.from_values({"blank": ""} | {f"s{age}": str(age) for age in range(5, 35)}, bin_numbers=True)
    assert grouping.levels == ["5 to 14", "15 to 24", "25 to 34", "(not given)"]
    assert [grouping.level_indices[scan] for scan in ("s14", "s15", "s34", "blank")] == [0, 1, 2, 3]


def test_misclassification_gallery_lists_the_most_confident_errors():
    labels = Labels({"a": BINARY}, np.array([[1], [1], [1], [0], [0], [0], [UNKNOWN]]))
    scores = np.array([0.6, 0.1, 0.9, 0.8, 0.95, 0.2, 0.99])
    misclassified = find_block(
        build_blocks(Comparison([make_external_evaluation(labels, {"m": {"a": scores}})])), "mistakes-a-external"
    )
    assert list(misclassified.data.scan) == ["new1", "new0", "new4", "new3"]


def test_external_report_has_no_cross_validation_and_keeps_the_given_thresholds(rng, tmp_path):
    labels = make_random_labels({"grade": ORDINAL}, 80, rng)
    scores = simulate_probabilities(labels, 1, rng)
    evaluation = make_external_evaluation(
        labels, {"better": simulate_probabilities(labels, 3, rng), "selected": scores}
    )
    write_report(Comparison([evaluation], selected_method="selected"), tmp_path / "page.html", tmp_path / "files")
    assert "cross-validat" not in (tmp_path / "page.html").read_text().lower()
    row = pd.read_csv(tmp_path / "files/rates-grade.csv").iloc[0]
    assert (row.method, row.threshold) == ("selected", 0.7)
    assert row.sensitivity == pytest.approx(np.mean(scores["grade"][labels.binary[:, 0] == 1] >= 0.7), abs=1e-6)


def test_unscorable_targets_and_partial_methods_are_supported(rng):
    labels = make_random_labels({"a": BINARY, "b": BINARY, "none": BINARY, "grade": ORDINAL, "unused": BINARY}, 60, rng)
    labels.classes[:, 2:4] = 0, UNKNOWN
    probabilities = simulate_probabilities(labels, 1, rng)
    other_probabilities = {column: probabilities[column] for column in ("b", "none", "grade")}
    cv = cross_validate(labels, {"metadata": {"a": probabilities["a"]}, "rest": other_probabilities})
    groups = {"site": {scan: scan[-1] for scan in cv.scans.scans}, "ward": dict.fromkeys(cv.scans.scans, "")}
    assert get_headline_values(Comparison([cv], groups=groups)) == ["None"]
    labels = Labels({"none": BINARY}, np.zeros((30, 1), dtype=int))
    unscorable_cv = cross_validate(
        labels, {name: simulate_probabilities(labels, 1, rng) for name in ("metadata", "net")}
    )
    assert get_headline_values(Comparison([unscorable_cv], groups=groups)) == ["None"]


def test_mean_over_a_subset_of_targets_states_the_target_count(rng):
    labels = make_random_labels({"a": BINARY, "grade": ORDINAL}, 60, rng)
    methods = {name: simulate_probabilities(labels, 1, rng) for name in ("metadata", "net")}
    partial_labels = Labels(labels.targets, np.where([True, False], labels.classes, UNKNOWN))
    comparison = Comparison([cross_validate(labels, methods), make_external_evaluation(partial_labels, methods)])
    cv_headline, _, external_headline = build_blocks(comparison)[0].headlines
    assert "over 1 of the 2 targets" not in cv_headline.detail
    assert "over 1 of the 2 targets" in external_headline.detail


def test_report_counts_exclusions_missing_values_and_shared_compute_time(rng):
    labels = make_random_labels({"a": BINARY}, 30, rng)
    labels.classes[[0, 3, 4]] = UNKNOWN
    cv = cross_validate(labels, {name: simulate_probabilities(labels, 1, rng) for name in ("x", "y")})
    study, images = make_study_record(
        cv, rng, compute_times=[ComputeTime(["x", "y"], None, 120), ComputeTime(["x"], "x", 60)]
    )
    excluded_scans = [
        CohortScan(scan=scan_id, patient=scan_id, set="exclude", reason="motion", classes=[]) for scan_id in ("p", "q")
    ]
    included_scans = [scan.model_copy(update={"patient_is_named": False}) for scan in study.cohort]
    blocks = build_blocks(Comparison([cv], images=images, study=replace(study, cohort=included_scans + excluded_scans)))
    assert find_block(blocks, "excluded").data.to_numpy().tolist() == [["motion", 2]]
    assert list(find_block(blocks, "cohort-missing").data["a (label)"]) == [2, 1, 0]
    times = find_block(blocks, "compute-time").data.set_index("method")
    assert (list(times.loc["x"]), list(times.loc["y"])) == ([1, 2, 3], [0, 2, 2])
    assert "taken to be a different person" in blocks[1].text
    first, second = find_block(blocks, "scans").thumbnails[:2]
    assert (first.title, first.flagged, second.flagged) == ("scan29", True, False)


def test_anonymous_report_contains_no_scan_id_or_image(rng, tmp_path):
    labels = make_random_labels({"a": BINARY}, 30, rng)
    cv = cross_validate(
        labels, {"m": simulate_probabilities(labels, 1, rng)}, scan_ids=[f"secret{index}" for index in range(30)]
    )
    lungs = rng.integers(255, size=(1, 2, 8, 8), dtype=np.uint8)
    study, images = make_study_record(cv, rng, reconstructions=[Reconstructions("m", lungs, lungs)])
    study = replace(study, cohort=[*study.cohort, CohortScan(scan="secret", patient="p", set="exclude", classes=[])])
    # Both reports use the same directory, to check that no file of the first one remains.
    for anonymous in (False, True):
        comparison = Comparison([cv], anonymous=anonymous, images=images, study=study)
        write_report(comparison, tmp_path / "report.html", tmp_path / "report")
        content = b"".join(file.read_bytes() for file in tmp_path.rglob("*.*"))
        assert [marker in content for marker in (b"secret", b"image/jpeg", b"image/png")] == [not anonymous] * 3


def test_page_of_3000_scans_shows_them_all_in_under_25_mb(rng, tmp_path):
    labels = make_random_labels({"grade": ORDINAL} | dict.fromkeys("abcdef", BINARY), 3000, rng)
    methods = {f"method{index}": simulate_probabilities(labels, index / 5, rng) for index in range(11)}
    start_time = time.process_time()
    cv = cross_validate(labels, methods, folds=np.arange(3000) % 5, resample_count=2000)
    leaderboard([cv], synthetic=False)
    leaderboard_time = time.process_time()
    study, images = make_study_record(cv, rng)
    assert sum(map(len, images.values())) > 25e6
    sites = {scan: str(index % 3) for index, scan in enumerate(cv.scans.scans)}
    comparison = Comparison([cv], groups={"site": sites}, images=images, study=study)
    write_report(comparison, tmp_path / "report.html", tmp_path / "report")
    page = (tmp_path / "report.html").read_bytes()
    leaderboard_seconds = leaderboard_time - start_time
    total_seconds = time.process_time() - start_time
    print(f"leaderboard {leaderboard_seconds:.1f} s, report {total_seconds:.1f} s, {len(page) / 1e6:.1f} MB")
    assert len(page) < 25e6
    assert page.count(b"data:image/jpeg") >= 3000


def test_rounding_does_not_hide_that_a_difference_may_be_negative():
    assert format_bounds(Interval(0.004, -0.002, 0.01), signed=True) == "−0.002 to +0.010"


def test_gallery_caption_counts_the_omitted_images(rng, monkeypatch):
    labels = make_random_labels({"a": BINARY}, 200, rng)
    study, images = make_study_record(cross_validate(labels, {}), rng)
    monkeypatch.setattr(gallery, "MAX_GALLERY_BYTES", (gallery.FULL_SIZE_COUNT + 2) * len(images["scan0"]))
    scan_gallery = gallery.build_scan_gallery(study.cohort, study.metrics, images)
    assert sum(len(thumbnail.jpeg) for thumbnail in scan_gallery.thumbnails) <= gallery.MAX_GALLERY_BYTES
    assert f"The {200 - len(scan_gallery.thumbnails)} most typical are omitted" in scan_gallery.caption


def create_flagged_comparison(rng, anonymous):
    """All 30 scans are clipped, and scan7 also lacks a lung."""
    evaluation = cross_validate(
        labels := make_random_labels({"a": BINARY}, 30, rng), {"m": simulate_probabilities(labels, 1, rng)}
    )
    study, images = make_study_record(evaluation, rng)
    clipped = QcFlag(name="hu_clipped_bone", message="Clipped at 400 HU.", remedy="Export it again.")
    missing = QcFlag(name="left_lung_missing", message="No left lung.", remedy="View the scan.")
    scan_metrics = {
        scan: metrics.model_copy(update={"qc_flags": (missing, clipped) if scan == "scan7" else (clipped,)})
        for scan, metrics in study.metrics.items()
    }
    return Comparison([evaluation], anonymous=anonymous, images=images, study=replace(study, metrics=scan_metrics))


def get_qc_paragraphs(blocks):
    return [block.text for block in blocks if isinstance(block, Text) and block.text.startswith("QC flag")]


def test_gallery_starts_with_the_rarest_qc_flag_and_the_report_gives_its_remedy(rng):
    blocks = build_blocks(create_flagged_comparison(rng, anonymous=False))
    scans = find_block(blocks, "scans")
    assert [thumbnail.title for thumbnail in scans.thumbnails[:2]] == ["scan7", "scan29"]
    assert scans.thumbnails[0].detail == "left_lung_missing; hu_clipped_bone"
    assert scans.data.qc_flags.iloc[0] == "left_lung_missing;hu_clipped_bone"
    assert (
        get_qc_paragraphs(blocks)[0]
        == "QC flag left_lung_missing on 1 of 30 scans: 'scan7'. No left lung. View the scan."
    )


def test_anonymous_report_counts_qc_flags_without_naming_scans(rng):
    assert get_qc_paragraphs(build_blocks(create_flagged_comparison(rng, anonymous=True))) == [
        "QC flag left_lung_missing on 1 of 30 scans. View the scan.",
        "QC flag hu_clipped_bone on 30 of 30 scans. Export it again.",
    ]
