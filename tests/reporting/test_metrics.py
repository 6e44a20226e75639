import numpy as np
import pytest
from scipy import stats
from sklearn import calibration
from sklearn import metrics as sklearn_metrics

from tbpipe.reporting import metrics
from tbpipe.reporting.bootstrap import Estimate, resample_patients


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def simulate_tied_scores(rng, scan_count=120):
    y_true = (rng.random(scan_count) < 0.35).astype(float)
    return (y_true + rng.normal(size=scan_count)).round(1), y_true


def make_single_stratum(y_true):
    return np.zeros(len(y_true), dtype=int)


def test_auc_matches_sklearn_on_every_resample(rng):
    scores, y_true = simulate_tied_scores(rng)
    weights = resample_patients(np.arange(120) // 2, 20, 0)
    expected = [sklearn_metrics.roc_auc_score(y_true, scores, sample_weight=column) for column in weights.T]
    np.testing.assert_allclose(metrics.compute_auc(scores, y_true, make_single_stratum(y_true), weights), expected)


def test_auc_pairs_scans_within_a_fold_and_skips_unknown_labels(rng):
    scores, y_true = simulate_tied_scores(rng)
    folds = rng.integers(4, size=120)
    y_true[folds == 3] = 0
    y_true[:10] = np.nan
    fold_masks = [(folds == fold) & ~np.isnan(y_true) for fold in range(3)]
    aucs = [sklearn_metrics.roc_auc_score(y_true[mask], scores[mask]) for mask in fold_masks]
    expected = np.average(aucs, weights=[y_true[mask].sum() * (1 - y_true[mask]).sum() for mask in fold_masks])
    shifted_scores = scores + 10 * folds
    actual = metrics.compute_auc(shifted_scores, y_true, folds, np.ones((120, 1), np.float32))[0]
    assert actual == pytest.approx(expected)
    fpr, tpr = metrics.compute_roc_curve(shifted_scores, y_true, folds)
    assert np.trapezoid(tpr, fpr) == pytest.approx(expected)


def test_roc_curve_passes_through_sklearn_breakpoints(rng):
    scores, y_true = simulate_tied_scores(rng)
    actual_fpr, actual_tpr = metrics.compute_roc_curve(scores, y_true, make_single_stratum(y_true))
    fpr, tpr, _ = sklearn_metrics.roc_curve(y_true, scores)
    for rate in np.unique(fpr):
        expected = [tpr[fpr == rate].min(), tpr[fpr == rate].max()]
        np.testing.assert_allclose(actual_tpr[np.isclose(actual_fpr, rate)], expected, atol=1e-9)


def test_brier_score_and_calibration_curve_match_sklearn(rng):
    probabilities = rng.random(200)
    y_true = (rng.random(200) < probabilities).astype(float)
    expected_score = sklearn_metrics.brier_score_loss(y_true, probabilities)
    assert metrics.compute_brier_score(probabilities, y_true) == pytest.approx(expected_score)
    expected_curve = calibration.calibration_curve(y_true, probabilities, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(metrics.compute_calibration_curve(probabilities, y_true), expected_curve[::-1])


@pytest.mark.parametrize("is_ordinal", [False, True])
def test_confusion_matrix_and_kappa_match_sklearn(rng, is_ordinal):
    y_true = rng.integers(-1, 5, 200)
    y_pred = (y_true + rng.integers(-1, 2, 200)).clip(0, 4)
    labeled_pairs = y_true[y_true >= 0], y_pred[y_true >= 0]
    matrices = metrics.compute_confusion_matrices(y_true, y_pred, 5, resample_patients(np.arange(200), 5, 0))
    np.testing.assert_array_equal(matrices[..., 0], sklearn_metrics.confusion_matrix(*labeled_pairs))
    expected = sklearn_metrics.cohen_kappa_score(*labeled_pairs, weights="quadratic" if is_ordinal else None)
    assert metrics.compute_kappa(matrices, is_ordinal).value == pytest.approx(expected)


@pytest.mark.parametrize("correct_count", [0, 7, 12])
def test_wilson_interval_of_independent_scans_matches_scipy(correct_count):
    patients = np.arange(12)
    weights = resample_patients(patients, 100, 0)
    actual = metrics.compute_wilson_interval(patients < correct_count, patients >= 0, patients, weights)
    assert (actual.low, actual.high) == pytest.approx(stats.binomtest(correct_count, 12).proportion_ci(method="wilson"))


def test_auc_interval_matches_scipy_bootstrap(rng):
    scores, y_true = simulate_tied_scores(rng)

    def compute_rank_auc(y_true, scores, axis):
        positive_count = y_true.sum(axis)
        rank_sum = (stats.rankdata(scores, axis=axis) * y_true).sum(axis)
        u_statistic = rank_sum - positive_count * (positive_count + 1) / 2
        return u_statistic / positive_count / (y_true.shape[axis] - positive_count)

    expected = stats.bootstrap((y_true, scores), compute_rank_auc, paired=True, method="percentile").confidence_interval
    weights = resample_patients(range(120), 9999, 0)
    actual = Estimate(metrics.compute_auc(scores, y_true, make_single_stratum(y_true), weights)).interval
    assert (actual.low, actual.high) == pytest.approx(expected, abs=0.01)


def test_intervals_have_nominal_coverage_with_several_scans_per_patient(rng):
    """Each patient has three highly correlated scans, for which resampling scans would give about 75% coverage."""
    patients = np.arange(120).repeat(3)
    weights = resample_patients(patients, 500, 0)
    folds = patients % 5
    true_aucs = stats.norm.cdf(np.array([1, 0.5]) / 2**0.5)
    is_covered = []
    for _ in range(400):
        y_true = (rng.random(120) < 0.35)[patients].astype(float)
        noise = 0.95**0.5 * rng.normal(size=(2, 120))[:, patients] + 0.05**0.5 * rng.normal(size=(2, 360))
        strong_scores = y_true + noise[0]
        weak_scores = 0.5 * y_true + 0.8 * noise[0] + 0.6 * noise[1]
        strong_auc = Estimate(metrics.compute_auc(strong_scores, y_true, folds, weights))
        weak_auc = Estimate(metrics.compute_auc(weak_scores, y_true, folds, weights))
        sensitivity = metrics.compute_wilson_interval(strong_scores > 0, y_true == 1, patients, weights)
        cases = [
            (strong_auc.interval, true_aucs[0]),
            ((strong_auc - weak_auc).interval, true_aucs[0] - true_aucs[1]),
            (sensitivity, stats.norm.cdf(1)),
        ]
        is_covered.append([interval.low <= true_value <= interval.high for interval, true_value in cases])
    print("coverage", np.mean(is_covered, axis=0))
    np.testing.assert_allclose(np.mean(is_covered, axis=0), 0.95, atol=0.035)
