import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from benchmarks.ensemble_simulation import predict_ensemble, predict_forward_selection, run_simulation
from tbpipe.methods.context import Context
from tbpipe.methods.cross_validation import ignore_curve
from tbpipe.methods.data import InputData, NestedValues
from tbpipe.methods.ensemble import ENSEMBLE_FILE, EnsembleMethod
from tbpipe.study.targets import Labels, Target

GRADE = Target(column="g", kind="ordinal", classes=("1", "2", "3"), positive=("1",))


def make_inputs(**columns_by_member):
    tables = {member: pd.DataFrame(columns) for member, columns in columns_by_member.items()}
    return InputData(tables, scan_count=len(next(iter(tables.values()))))


@pytest.fixture
def fit_ensemble(tmp_path):
    def fit_and_reload(X, targets, classes, folds=(), **settings):
        context = Context(targets, folds=np.array(folds, dtype=int))
        ensemble = EnsembleMethod(members=tuple(X), **settings)
        ensemble.fit(X, Labels(targets, np.column_stack(classes).astype(int)), context)
        ensemble.save(tmp_path)
        loaded = ensemble.clone()
        loaded.load(tmp_path, context)
        return loaded

    return fit_and_reload


def test_informative_members_are_selected_per_target_and_calibrated(fit_ensemble):
    rng = np.random.default_rng(0)
    x, y, z = rng.normal(size=(3, 3000))
    expected = expit(np.column_stack([x + y, 2 * z]))
    # The members are overconfident, underconfident, reversed or constant.
    X = make_inputs(x={"a": expit(2 * x), "b": 0.5 + 0 * x}, y={"a": expit(y / 3)}, z={"a": expit(-x), "b": expit(z)})
    targets = {name: Target(column=name) for name in "ab"}
    ensemble = fit_ensemble(X, targets, (rng.random(expected.shape) < expected).T)
    assert [set(ensemble.list_required_inputs(column)) for column in "ab"] == [{"x", "y"}, {"z"}]
    assert np.abs(ensemble.predict_proba(X) - expected).mean() < 0.02


def test_combine_mean_averages_the_members(fit_ensemble):
    X = make_inputs(x={"a": [0.2, 0.4]}, y={"a": [0.4, 1.0]})
    ensemble = fit_ensemble(X, {"a": Target(column="a")}, [[0, 1]], combine="mean")
    assert ensemble.predict_proba(X)[:, 0] == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize(
    ("uses_findings", "expected_difference"),
    [(True, pytest.approx(0.9, abs=0.1)), (False, pytest.approx(0, abs=0.05))],
)
def test_ordinal_target_uses_the_predicted_findings(fit_ensemble, uses_findings, expected_difference):
    finding = np.arange(400) % 2
    X = make_inputs(x={"grade": np.full(400, 0.5), "finding": 0.2 + 0.6 * finding})
    targets = {"grade": GRADE, "finding": Target(column="f")}
    ensemble = fit_ensemble(X, targets, [2 - 2 * finding, finding], draws_on_findings=uses_findings)
    probabilities = ensemble.predict_proba(X)[:, 0]
    assert probabilities[1] - probabilities[0] == expected_difference


def test_class_probabilities_sum_to_one_with_a_class_absent_from_training(fit_ensemble):
    rng = np.random.default_rng(0)
    X = make_inputs(x={f"type:{name}": rng.random(30) for name in "abc"})
    target = Target(column="t", kind="multiclass", classes=tuple("abc"))
    probabilities = fit_ensemble(X, {"type": target}, [np.arange(30) % 2]).predict_proba(X)
    assert probabilities.sum(1) == pytest.approx(1)
    assert probabilities[:, 2].max() < 0.05


def test_simulated_ensemble_stays_near_the_best_member_and_beats_forward_selection_on_few_patients():
    designs = {"ensemble": predict_ensemble, "forward": predict_forward_selection}
    small = run_simulation(designs, [20], repeat_count=5, seed=2).query("regime != 'noise'")
    gaps = small.groupby("design").auc_gap.mean()
    assert gaps["ensemble"] > max(-0.05, gaps["forward"] + 0.02)

    large = run_simulation({"ensemble": predict_ensemble}, [200], repeat_count=3, seed=2)
    gaps = large.query("design == 'ensemble' and regime != 'noise'").groupby("regime").auc_gap.mean()
    assert gaps.min() > -0.02
    assert gaps["complementary"] > 0.05


@pytest.mark.parametrize("max_members", [1, 2, 4])
def test_most_limits_the_required_members(fit_ensemble, max_members):
    y_true = np.arange(400) % 2
    scores = y_true + np.random.default_rng(0).normal(size=(6, 400))
    X = make_inputs(**{f"member{index}": {"a": expit(values)} for index, values in enumerate(scores)})
    ensemble = fit_ensemble(X, {"a": Target(column="a")}, [y_true], most=max_members)
    assert len(ensemble.list_required_inputs()) == max_members


def test_offsets_between_the_folds_fits_do_not_hide_the_best_member(fit_ensemble):
    y_true = np.arange(300) % 2
    folds = np.arange(300) % 3
    strong, weak = np.outer([2, 1], y_true - 0.5) + np.random.default_rng(0).normal(size=(2, 300))
    X = make_inputs(weak={"a": expit(weak)}, strong={"a": expit(strong / 2 + 3 * (folds - 1))})
    ensemble = fit_ensemble(X, {"a": Target(column="a")}, [y_true], folds, most=1)
    assert ensemble.list_required_inputs() == ["strong"]


@pytest.mark.parametrize(
    ("probabilities", "expected_sign"),
    [([0.0, 1.0, 0.5], 1), ([0.9, 0.1, 0.5], -1), ([0.3, 0.3, 0.3], 0)],
    ids=["separating", "reversed", "constant"],
)
def test_two_labeled_scans_keep_the_members_ranking(fit_ensemble, probabilities, expected_sign):
    X = make_inputs(x={"a": probabilities})
    ensemble = fit_ensemble(X, {"a": Target(column="a")}, [[0, 1, -1]], folds=[0, 1, 2])
    negative, positive, _ = ensemble.predict_proba(X)[:, 0]
    assert np.sign(positive - negative) == expected_sign


def test_ordinal_targets_on_one_column_learn_their_own_cuts(fit_ensemble):
    grades = np.arange(300) % 3
    targets = {"low": GRADE, "high": GRADE.model_copy(update={"positive": ("3",)})}
    X = make_inputs(x={"low": 0.9 - 0.4 * grades, "high": 0.1 + 0.4 * grades})
    probabilities = fit_ensemble(X, targets, [grades, grades]).predict_proba(X)
    assert (probabilities[:3] > 0.5).tolist() == [[True, False], [False, False], [False, True]]


@pytest.mark.parametrize("fixture_name", ["format-1", "format-2"])
def test_saved_ensemble_applies_its_stored_coefficients(fixture_name):
    directory = Path(__file__).parents[1] / "fixtures" / fixture_name / "model/methods/ensemble"
    blends = json.loads((directory / ENSEMBLE_FILE).read_text())["blends"]
    members = sorted({member for blend in blends.values() for member in blend["members"]})
    ensemble = EnsembleMethod(members=members)
    ensemble.load(directory, Context({}))
    probabilities = np.array([0, 0.2, 0.7])
    X = make_inputs(**{member: dict.fromkeys(blends, probabilities) for member in members})
    logistic = blends["left_affected"]["logistic"]
    expected = expit(sum(logistic["slopes"]) * logit([1e-3, 0.2, 0.7]) + logistic["intercept"])
    assert ensemble.predict_proba(X)[:, 1] == pytest.approx(expected)


def test_labels_of_a_fold_do_not_change_its_predictions():
    rng = np.random.default_rng(0)
    targets = {"grade": GRADE, "finding": Target(column="f")}
    folds = np.arange(60) % 3
    X = InputData({member: NestedValues(rng.random((3, 60, 2)), list(targets)) for member in "xyz"}, 60)
    classes = rng.integers(2, size=(60, 2))
    ensemble = EnsembleMethod(members=tuple(X))
    before, after = (
        ensemble.cross_validate(X, Labels(targets, values), Context(targets, folds=folds), ignore_curve)
        for values in (classes, np.where(folds[:, None] == 0, 1 - classes, classes))
    )
    np.testing.assert_array_equal(after[0], before[0])
    assert not np.array_equal(after[1], before[1])
