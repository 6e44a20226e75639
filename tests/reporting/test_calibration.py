"""The calibration slope and intercept, and decision curves."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from tbpipe.reporting.calibration import fit_calibration
from tbpipe.reporting.comparison import Comparison
from tbpipe.reporting.decisions import Predictions
from tbpipe.reporting.evaluation import Evaluation, ScoredScans
from tbpipe.reporting.net_benefit import compute_decision_curves
from tbpipe.reporting.report import write_report
from tbpipe.reporting.sections.clinical_use import build_decision_curves
from tbpipe.study.targets import UNKNOWN, Labels
from tests.reporting.cohorts import BINARY

# The predictions 0.1 and 0.9 meet the frequencies 1/4 and 3/4. Since logit(0.9) = 2 logit(3/4), the slope is 1/2.
PROBABILITIES = np.repeat([0.1, 0.9], 40)
Y_TRUE = np.repeat([1.0, 0, 1, 0], [10, 30, 30, 10])
Z = 1.959964


def fit_scans(probabilities, y_true, patients=None, folds=None):
    patients = np.arange(len(y_true)) if patients is None else patients
    folds = np.zeros(len(y_true), dtype=np.int64) if folds is None else np.array(folds)
    return fit_calibration(np.array(probabilities), np.array(y_true, dtype=float), patients, folds)


def make_evaluation(probabilities, classes):
    scan_ids = [f"scan{index}" for index in range(len(classes))]
    scans = ScoredScans("external", scan_ids, scan_ids, Labels({"a": BINARY}, np.array(classes)[:, None]))
    predictions = Predictions.at_thresholds({"a": np.array(probabilities, dtype=np.float32)}, {"a": 0.5})
    return Evaluation(scans, {"m": predictions})


def test_slope_and_intercept_match_the_closed_form():
    fit = fit_scans([*PROBABILITIES, 0.99], [*Y_TRUE, np.nan])
    # Woolf's standard error of the log odds ratio, divided by the distance between the two logits.
    half_width = Z * np.sqrt(2 / 10 + 2 / 30) / (2 * logit(0.9))
    assert (fit.slope.low, fit.slope.value, fit.slope.high) == pytest.approx((0.5 - half_width, 0.5, 0.5 + half_width))
    # The sandwich estimate: the root of the summed squared residuals, divided by the information.
    half_width = Z * np.sqrt(20 * 0.9**2 + 60 * 0.1**2) / (80 * 0.09)
    assert (fit.intercept.value, fit.intercept.high) == pytest.approx((0, half_width), abs=1e-6)


def test_slope_is_unpenalized_and_the_intercept_has_the_slope_fixed_at_one():
    rng = np.random.default_rng(0)
    logits = rng.normal(1, 2, 30)
    y_true = rng.random(30) < expit(logits - 1)
    fit = fit_scans(expit(logits), y_true)
    expected = LogisticRegression(alpha=0, tol=1e-10).fit(logits[:, None], y_true)
    assert fit.slope.value == pytest.approx(expected.coef_.item(), rel=1e-5)
    assert expit(logits + fit.intercept.value).sum() == pytest.approx(y_true.sum())


def test_repeated_scans_of_a_patient_do_not_narrow_the_intervals():
    single = fit_scans(PROBABILITIES, Y_TRUE)
    repeated = fit_scans(PROBABILITIES.repeat(3), Y_TRUE.repeat(3), np.arange(80).repeat(3))
    assert (repeated.slope.high, repeated.intercept.high) == pytest.approx((single.slope.high, single.intercept.high))


def test_intervals_cover_the_true_values_for_correlated_scans():
    rng = np.random.default_rng(0)
    patients = np.arange(120).repeat(3)
    covered = []
    for _ in range(400):
        logits = rng.normal(0, 1.5, 120)[patients] + rng.normal(0, 0.5, 360)
        fit = fit_scans(expit(logits + 0.5), rng.random(120)[patients] < expit(logits), patients)
        covered.append((fit.slope.low < 1 < fit.slope.high, fit.intercept.low < -0.5 < fit.intercept.high))
    coverage = np.mean(covered, axis=0)
    print(f"coverage: slope {coverage[0]:.1%}, intercept {coverage[1]:.1%}")
    assert coverage == pytest.approx([0.95, 0.95], abs=0.03)


@pytest.mark.parametrize(
    ("probabilities", "y_true", "folds", "failure", "intercept"),
    [
        ([0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1], None, "separation", 0),
        ([0.1, 0.2, 0.8, 0.9], [1, 1, 0, 0], None, "separation", 0),
        ([0.1, 0.5, 0.5, 0.9], [0, 0, 1, 1], None, "separation", 0),
        ([0.5] * 4, [0, 0, 0, 1], None, "constant predictions", -np.log(3)),
        ([0.4, 0.4, 0.6, 0.6], [0, 1, 0, 1], [0, 0, 1, 1], "constant predictions", 0),
        ([0.1, 0.2], [1, 1], None, "one class", np.nan),
        ([0.1, 0.2], [np.nan, np.nan], None, "no labels", np.nan),
    ],
)
def test_what_cannot_be_estimated_is_nan(probabilities, y_true, folds, failure, intercept):
    fit = fit_scans(probabilities, y_true, folds=folds)
    assert fit.failure == failure
    assert np.isnan([fit.slope.value, fit.slope.low, fit.slope.high]).all()
    assert fit.intercept.value == pytest.approx(intercept, abs=1e-9, nan_ok=True)


def test_probabilities_of_zero_and_one_are_clipped_and_counted():
    fit = fit_scans(PROBABILITIES.round(), Y_TRUE)
    assert (fit.slope.value, fit.clipped_count) == (pytest.approx(np.log(3) / logit(1 - 1e-6)), 80)


def test_net_benefit_matches_the_counts_at_each_threshold():
    evaluation = make_evaluation([0.9, 0.7, 0.6, 0.3, 0.1, 0.99], [1, 1, 0, 0, 0, UNKNOWN])
    curves = compute_decision_curves(evaluation, "a").pivot_table("net_benefit", "threshold", "method")
    thresholds = [0.2, 0.5, 0.7, 0.95]
    assert list(curves.loc[thresholds, "m"]) == pytest.approx([(2 - 2 / 4) / 5, (2 - 1) / 5, 2 / 5, 0])
    assert list(curves.loc[thresholds, "treat all"]) == pytest.approx([0.25, -0.2, -1, -11])
    assert list(curves["treat none"]) == [0] * 99


def test_net_benefit_interval_of_a_perfect_method_is_that_of_the_prevalence():
    classes = np.arange(400) % 2
    row = compute_decision_curves(make_evaluation(classes, classes), "a").iloc[49]
    assert [row.net_benefit_low, row.net_benefit_high] == pytest.approx([0.5 - Z / 40, 0.5 + Z / 40], abs=0.005)


def test_a_set_with_one_class_has_no_decision_curve():
    assert build_decision_curves(Comparison([make_evaluation([0.2, 0.7], [1, 1])]), "a") is None


def test_external_report_has_both_with_an_empty_slope_under_separation(tmp_path):
    comparison = Comparison([make_evaluation([0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1])])
    write_report(comparison, tmp_path / "report.html", tmp_path / "report")
    row = pd.read_csv(tmp_path / "report/calibration-a.csv", keep_default_na=False).iloc[0]
    assert [row.slope, row.slope_low, row.not_estimable, row.reliable] == ["", "", "separation", False]
    curves = pd.read_csv(tmp_path / "report/decision-curves-a.csv").query("threshold == 0.5")
    assert dict(zip(curves.method, curves.net_benefit, strict=True)) == {"m": 0.5, "treat all": 0, "treat none": 0}
    page = (tmp_path / "report.html").read_text()
    assert "<small>separation</small>" in page
    assert 'id="decision-curves-a"' in page
