import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tbpipe.io.tables import write_table
from tbpipe.reporting.decisions import find_best_threshold, predict_labels, predict_labels_out_of_fold
from tbpipe.reporting.leaderboard import leaderboard
from tbpipe.reporting.terminal import format_leaderboard
from tbpipe.stages import leaderboard as leaderboard_stage
from tbpipe.stages import predictions as predictions_stage
from tbpipe.stages.scoring import Scoring
from tbpipe.stages.storage import save_predictions
from tbpipe.study.targets import UNKNOWN, Labels, Target
from tests.reporting.cohorts import (
    BINARY,
    MULTICLASS,
    ORDINAL,
    cross_validate,
    make_random_labels,
    simulate_probabilities,
)

TARGETS = {"grade": ORDINAL, "a": BINARY, "b": BINARY, "type": MULTICLASS}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_method_rows(evaluation, method):
    table = leaderboard([evaluation], synthetic=False)
    return table[table.method == method].set_index("target")


def test_threshold_has_the_highest_youden_index(rng):
    y_true = (rng.random(200) < 0.3).astype(float)
    scores = y_true + rng.normal(size=200)
    false_positive_rates, true_positive_rates, _ = metrics.roc_curve(y_true, scores)
    y_pred = scores >= find_best_threshold(scores, y_true)
    youden_index = y_pred[y_true == 1].mean() - y_pred[y_true == 0].mean()
    assert youden_index == pytest.approx(max(true_positive_rates - false_positive_rates))


def test_predicted_labels_and_grades_of_a_fold_are_independent_of_its_labels(rng):
    targets = {"grade": ORDINAL, "a": BINARY}
    folds = np.arange(90) % 3
    is_held_out = folds == 1
    labels = make_random_labels(targets, 90, rng)
    nested = {name: rng.random((3, 90)) for name in targets}
    other_classes = make_random_labels(targets, 90, rng).classes
    changed_labels = Labels(targets, np.where(is_held_out[:, None], other_classes, labels.classes))
    # Only outer fold 1 of the nested array comes from fits that did not see those labels.
    refitted = {name: np.where(np.arange(3)[:, None] == 1, nested[name], rng.random((3, 90))) for name in targets}
    before = predict_labels_out_of_fold(nested, labels, folds)
    after = predict_labels_out_of_fold(refitted, changed_labels, folds)
    for name, y_pred in before.predicted_labels.items():
        np.testing.assert_array_equal(y_pred[is_held_out], after.predicted_labels[name][is_held_out])
    np.testing.assert_array_equal(before.grades["grade"][is_held_out], after.grades["grade"][is_held_out])
    assert before.thresholds != after.thresholds


@pytest.mark.parametrize(("positive", "direction"), [(("1", "2", "3"), -1), (("4", "5"), 1)])
def test_grades_are_recovered_from_a_probability_that_orders_them(rng, positive, direction):
    target = Target(column="grade", kind="ordinal", classes=ORDINAL.classes, positive=positive)
    grades = rng.choice([0, 1, 3, 4], 100)
    scores = {"grade": 0.5 + 0.1 * direction * (grades + rng.uniform(0, 0.5, 100))}
    predictions = predict_labels(scores, scores, Labels({"grade": target}, grades[:, None]))
    np.testing.assert_array_equal(predictions.grades["grade"], grades)


def test_summaries_count_each_target_once_and_findings_are_the_binary_ones(rng):
    labels = make_random_labels(TARGETS, 150, rng)
    auc = compute_method_rows(cross_validate(labels, {"m": simulate_probabilities(labels, 1, rng)}), "m").auc
    assert auc["type"] == pytest.approx(auc[auc.index.str.startswith("type:")].mean(), abs=1e-5)
    assert auc["mean of all"] == pytest.approx(auc[list(TARGETS)].mean(), abs=1e-5)
    assert auc["mean of findings"] == pytest.approx(auc[["a", "b"]].mean(), abs=1e-5)
    assert auc["least of findings"] == auc[["a", "b"]].min()


def test_a_method_has_only_the_summaries_that_it_covers(rng):
    labels = make_random_labels(TARGETS, 90, rng)
    full = simulate_probabilities(labels, 1, rng)
    evaluation = cross_validate(labels, {"full": full, "findings": {name: full[name] for name in "ab"}})
    assert list(compute_method_rows(evaluation, "findings").index) == [
        "a",
        "b",
        "mean of findings",
        "least of findings",
    ]


def test_rare_targets_are_unreliable_and_those_with_one_class_blank(rng):
    classes = np.column_stack([np.arange(60) < 10, np.arange(60) < 9, np.zeros(60), np.full(60, UNKNOWN)]).astype(int)
    labels = Labels(dict.fromkeys(["ten", "nine", "none", "unknown"], BINARY), classes)
    rows = compute_method_rows(cross_validate(labels, {"m": simulate_probabilities(labels, 1, rng)}), "m")
    assert list(rows.reliable[:4]) == [True, False, False, False]
    assert rows.loc[["none", "unknown"], ["auc", "auc_low", "auc_high", "sensitivity"]].isna().all(axis=None)
    assert rows.auc["mean of all"] == pytest.approx(rows.auc[["ten", "nine"]].mean(), abs=1e-5)


def test_stage_scores_the_test_set_at_the_cross_validated_threshold(rng, tmp_path):
    labels = make_random_labels({"a": BINARY}, 100, rng)
    scans = [f"=scan{index}" for index in range(100)]
    scores = simulate_probabilities(labels, 1.5, rng)["a"]
    y_true = labels.classes[:, 0]
    folds = {scan: index % 3 for index, scan in enumerate(scans[:60])}
    for name, probabilities in {"cv": np.tile(scores[:60, None], (3, 1, 1)), "test": scores[60:, None]}.items():
        save_predictions(tmp_path / name, probabilities, probabilities)
    table_path = tmp_path / "m.csv"
    output_path = tmp_path / "leaderboard.csv"
    predictions_stage.run(folds, scans[60:], ["a"], tmp_path / "cv", tmp_path / "test", table_path)
    rows = [
        {"scan": scan, "patient": scan, "fold": folds.get(scan), "classes": [label]}
        for scan, label in zip(scans, y_true.tolist(), strict=True)
    ]

    def run_stage(test_rows):
        settings = {"targets": {"a": BINARY}, "columns": {"m": ["a"]}, "resamples": 100, "seed": 0, "synthetic": True}
        scoring = Scoring(training=rows[:60], test=test_rows, **settings)
        leaderboard_stage.run(scoring, None, [table_path], [tmp_path / "cv"], output_path, job=None)
        return pd.read_csv(output_path)

    table = run_stage(rows[60:]).set_index(["set", "target"])
    assert output_path.read_text().startswith("method,target,set,auc,auc_low,auc_high,accuracy,")
    row = table.loc["test", "a"]
    threshold = find_best_threshold(scores[:60], y_true[:60].astype(float))
    assert row.threshold == table.threshold["cv", "a"] == pytest.approx(threshold)
    y_test = y_true[60:]
    y_pred = scores[60:] >= threshold
    (npv, ppv), (specificity, sensitivity), _, _ = metrics.precision_recall_fscore_support(y_test, y_pred, average=None)
    expected = [metrics.roc_auc_score(y_test, scores[60:]), metrics.accuracy_score(y_test, y_pred)]
    actual = list(row[["auc", "accuracy", "sensitivity", "specificity", "ppv", "npv"]])
    assert actual == pytest.approx([*expected, sensitivity, specificity, ppv, npv], abs=1e-6)
    assert row.synthetic

    unlabeled_rows = [test_row | {"classes": [UNKNOWN]} for test_row in rows[60:]]
    assert set(run_stage(unlabeled_rows).set) == {"cv"}


@pytest.mark.parametrize("synthetic", [False, True])
def test_terminal_table_fits_100_columns_and_contains_every_auc(rng, tmp_path, synthetic):
    labels = make_random_labels({f"a_rather_longwinded_finding_{index}": BINARY for index in range(15)}, 60, rng)
    methods = {"weak": simulate_probabilities(labels, 0, rng), "strong" * 10: simulate_probabilities(labels, 2, rng)}
    table = leaderboard([cross_validate(labels, methods)], synthetic)
    write_table(tmp_path / "leaderboard.csv", table)
    text = format_leaderboard(tmp_path / "leaderboard.csv")
    assert max(map(len, text.splitlines())) <= 100
    assert text.index("strong") < text.index("weak")
    assert all(f"{auc:.3f}" in text for auc in table.auc[table.target.isin(list(labels.targets))])
    assert ("SYNTHETIC" in text) == synthetic
