"""Permutation importance, and its section of the report."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from tbpipe.features.tables import FeatureTable, Metadata
from tbpipe.methods import importance
from tbpipe.methods.base import Method
from tbpipe.methods.context import Context
from tbpipe.methods.cross_validation import ignore_curve
from tbpipe.methods.data import InputData, NestedValues
from tbpipe.methods.importance import FeatureImportance, compute_permutation_importance, group_features
from tbpipe.methods.sklearn import SklearnMethod
from tbpipe.methods.sweep import SweepMethod
from tbpipe.model_selection.nested import get_out_of_fold, nest_first_stage
from tbpipe.reporting.blocks import Figure, Table, flatten_blocks
from tbpipe.reporting.comparison import Comparison
from tbpipe.reporting.sections.importance import build_importance_section
from tbpipe.study.targets import UNKNOWN, Labels
from tbpipe.workflow.description import list_tabular_methods
from tbpipe.workflow.snapshot import load_study
from tests.reporting.cohorts import (
    BINARY,
    MULTICLASS,
    cross_validate,
    make_random_labels,
    make_study_record,
    simulate_probabilities,
)

SCAN_COUNT = 240
FOLDS = np.arange(SCAN_COUNT) % 3


class SignalMethod(Method):
    """Predicts from the column ``signal`` alone, and records the rows of each call."""

    calls: ClassVar[list] = []

    def get_inputs(self):
        return {"metadata": Metadata()}

    def fit(self, X, y, context):
        self.calls.append(("fit", X["metadata"]))

    def predict_proba(self, X):
        self.calls.append(("predict", X["metadata"]))
        return expit(X["metadata"][["signal"]].to_numpy())

    def save(self, directory):
        pass

    def load(self, directory, context):
        pass


@pytest.fixture(autouse=True)
def clear_calls():
    SignalMethod.calls.clear()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def labels(rng):
    return make_random_labels({"a": BINARY}, SCAN_COUNT, rng)


@pytest.fixture
def table(labels, rng):
    """``signal`` separates the classes. ``noise`` and ``ward`` are independent of them."""
    noise = np.where(rng.random(SCAN_COUNT) < 0.1, np.nan, rng.normal(size=SCAN_COUNT))
    signal = 4 * labels.classes[:, 0] - 2 + rng.uniform(-1, 1, SCAN_COUNT)
    return pd.DataFrame({"signal": signal, "noise": noise, "ward": rng.choice(["x", "y", None], SCAN_COUNT)})


def compute_by_feature(method, labels, folds=FOLDS, **inputs):
    context = Context(labels.targets, "m", 0, folds)
    entries = compute_permutation_importance(method, InputData(inputs, len(labels)), labels, context)
    return {entry.feature or entry.source: entry for entry in entries}


def test_permuting_the_only_used_feature_drops_the_auc_to_chance_and_others_change_nothing(labels, table):
    entries = compute_by_feature(SignalMethod(), labels, metadata=table)
    signal = entries.pop("signal")
    assert (signal.auc, signal.fold_count, signal.repeat_count) == (pytest.approx(1), 3, 10)
    assert signal.auc_drop == pytest.approx(0.5, abs=0.03)
    assert [(entry.auc_drop, entry.auc_drop_std) for entry in entries.values()] == [(0, 0), (0, 0)]


def test_folds_are_weighted_by_their_pairs_and_a_fold_with_one_class_is_skipped():
    # Each permutation leaves fold 0 at AUC 0.5, since its signal is constant. Fold 2 has only negatives.
    folds = np.repeat([0, 1, 2], [400, 200, 4])
    classes = np.where(folds == 2, 0, np.arange(604) % 2)
    table = pd.DataFrame({"signal": np.where(folds == 1, classes, 0.0)})
    entry = compute_by_feature(SignalMethod(), Labels({"a": BINARY}, classes[:, None]), folds, metadata=table)["signal"]
    assert (entry.auc, entry.fold_count) == (pytest.approx(0.8 * 0.5 + 0.2 * 1), 2)
    assert entry.auc_drop == pytest.approx(0.2 * 0.5, abs=0.01)
    assert entry.auc_drop_std == pytest.approx(np.std([0, 0.5], ddof=1), abs=0.03)


def test_a_fit_predicts_only_its_held_out_fold_with_one_call_for_all_permutations(labels, table):
    compute_by_feature(SignalMethod(), labels, metadata=table.assign(fold=FOLDS))
    expected = [
        call for fold in range(3) for call in (("fit", {0, 1, 2} - {fold}), ("predict", {fold}), ("predict", {fold}))
    ]
    assert [(name, set(rows.fold)) for name, rows in SignalMethod.calls] == expected


def test_columns_that_the_fit_does_not_read_are_not_predicted(labels, table):
    class SelectiveMethod(SignalMethod):
        def list_required_columns(self, input_name):
            return ["signal"]

    compute_by_feature(SelectiveMethod(), labels, metadata=table)
    assert sum(len(rows) for name, rows in SignalMethod.calls if name == "predict") <= (1 + 10) * SCAN_COUNT


def test_batch_size_does_not_change_the_result(labels, table, monkeypatch):
    expected = compute_by_feature(SignalMethod(), labels, metadata=table)
    monkeypatch.setattr(importance, "MAX_BATCH_CELLS", 1000)
    assert compute_by_feature(SignalMethod(), labels, metadata=table) == expected


def test_a_target_with_one_class_has_no_importance(table):
    labels = Labels({"a": BINARY}, np.zeros((SCAN_COUNT, 1), dtype=np.int64))
    assert compute_by_feature(SignalMethod(), labels, metadata=table) == {}


@pytest.mark.parametrize(
    ("columns", "expected_count"),
    [
        ([f"{side}_code{index}" for side in ("right", "left") for index in range(64)] + ["height_mm"], 1),
        ([f"bin{index}" for index in range(16)], 16),
        (["a" * length for length in range(1, 151)], 150),
        (["a" * length for length in range(1, 152)], 1),
    ],
)
def test_embeddings_and_very_wide_tables_are_one_group(columns, expected_count):
    groups = group_features("source", columns)
    assert len(groups) == expected_count
    assert [column for group in groups for column in group.columns] == columns


def test_sklearn_method_has_its_cross_validated_auc_for_a_multiclass_target_with_unknown_labels(table, rng):
    labels = make_random_labels({"type": MULTICLASS}, SCAN_COUNT, rng)
    embeddings = pd.DataFrame(rng.normal(size=(SCAN_COUNT, 21)) + np.tile(labels.binary, 7)).add_prefix("e")
    labels.classes[:9] = UNKNOWN
    method = SklearnMethod(estimator="sklearn.linear_model:LogisticRegression", features=("metadata", "embeddings"))
    assert method.get_inputs()["embeddings"] == FeatureTable(name="embeddings")
    entries = compute_by_feature(method, labels, metadata=table, embeddings=embeddings)

    X = InputData({"metadata": table, "embeddings": embeddings}, SCAN_COUNT)
    nested = method.cross_validate(X, labels, Context(labels.targets, "m", 0, FOLDS), ignore_curve)
    probabilities = method.pool_outputs(get_out_of_fold(nested, FOLDS), labels.targets)
    evaluation = cross_validate(labels, {"m": dict(zip(labels.columns, probabilities.T, strict=True))})
    entry = entries.pop("embeddings")
    assert (entry.feature, entry.column_count) == (None, 21)
    assert entry.auc == pytest.approx(evaluation.compute_auc("m", "type").value)
    assert entry.auc_drop == pytest.approx(entry.auc - 0.5, abs=0.04)
    assert [other.auc_drop for other in entries.values()] == pytest.approx([0, 0, 0], abs=0.01)


def test_sweep_has_its_cross_validated_auc_and_ranks_the_signal_first(labels, table, rng):
    table["signal"] += rng.normal(0, 3, SCAN_COUNT)
    method = SweepMethod(sweep={"classifiers": ["svm"], "draws": 3}, targets=("a",))
    context = Context(labels.targets, "m", 0, FOLDS)
    search = method.get_inputs()["metadata:scores"]
    scores = nest_first_stage(FOLDS, lambda fit: search.predict_held_out(table, labels, replace(context, held_out=fit)))
    inputs = {"metadata": table, "metadata:scores": NestedValues(scores)}
    entries = compute_by_feature(method, labels, **inputs)

    nested = method.cross_validate(InputData(inputs, SCAN_COUNT), labels, context, ignore_curve)
    aucs = [roc_auc_score(labels.binary[fold == FOLDS], nested[fold, fold == FOLDS]) for fold in range(3)]
    assert entries["signal"].auc == pytest.approx(np.mean(aucs), abs=0.003)
    assert entries["signal"].auc_drop == pytest.approx(np.mean(aucs) - 0.5, abs=0.05)
    assert [entries["noise"].auc_drop, entries["ward"].auc_drop] == pytest.approx([0, 0], abs=0.03)


def test_only_methods_that_read_tables_alone_are_tabular(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"s{index},{index}.nii,{index % 3},{index % 2},{index}\n" for index in range(12))
    (tmp_path / "samples.csv").write_text("scan,image,fold,finding,age\n" + rows)
    methods = dict.fromkeys(["metadata", "autoencoder", "lungnet", "lstm", "ensemble"]) | {
        "logistic": {"kind": "sklearn", "estimator": "sklearn.linear_model:LogisticRegression"},
        "custom": {"kind": f"{__name__}:SignalMethod"},
    }
    config = {"samples": "samples.csv", "targets": {"finding": {"column": "finding"}}, "metadata": ["age"]}
    study = load_study(config | {"preset": "quick", "methods": methods})
    assert set(list_tabular_methods(study)) == {"metadata", "autoencoder", "logistic", "custom"}


def test_report_shows_each_targets_best_features_and_writes_all(rng):
    labels = make_random_labels({"a": BINARY, "b": BINARY}, 30, rng)
    cv = cross_validate(labels, {name: simulate_probabilities(labels, 1, rng) for name in ("tabular", "net")})
    constants = {"column_count": 1, "auc": 0.9, "auc_drop_std": 0.01, "fold_count": 3, "repeat_count": 10}
    entries = [
        FeatureImportance(target=target, source="metadata", feature=f"f{index}", auc_drop=drop / 100, **constants)
        for index in range(20)
        for target, drop in (("a", index), ("b", 19 - index))
    ]
    entries.append(
        entries[0].model_copy(update={"source": "codes", "feature": None, "column_count": 64, "auc_drop": 1})
    )
    entries.append(entries[0].model_copy(update={"source": "radiomics", "auc_drop_std": None}))
    study, _ = make_study_record(cv, rng, importances={"tabular": entries})
    blocks = flatten_blocks(build_importance_section(Comparison([cv]), study).blocks)
    (table,) = (block for block in blocks if isinstance(block, Table))
    assert [row[0].text for row in table.rows] == [
        *("codes (all 64 columns)", "f19", "f18", "f17", "f16"),
        *("f0 (metadata)", "f1", "f2", "f3", "f4"),
    ]
    assert [(cell.text, cell.detail, cell.shade) for cell in table.rows[1][1:]] == [
        ("0.190", "±0.010", 1),
        ("0.000", "±0.010", 0),
    ]
    assert len(table.data) == 42


def test_features_without_any_drop_are_listed_but_not_plotted(labels, table, rng):
    entries = compute_by_feature(SignalMethod(), labels, metadata=table.assign(signal=0.0))
    cv = cross_validate(labels, {"m": simulate_probabilities(labels, 0, rng)})
    study, _ = make_study_record(cv, rng, importances={"m": list(entries.values())})
    blocks = list(flatten_blocks(build_importance_section(Comparison([cv]), study).blocks))
    (listed,) = (block for block in blocks if isinstance(block, Table | Figure))
    assert [(row[0].text, row[1].text) for row in listed.rows] == [(name, "0.000") for name in table]
