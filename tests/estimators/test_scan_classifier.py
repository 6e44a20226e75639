"""Training and applying methods from Python, without Snakemake."""

import subprocess
import sys
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import tbpipe
from tbpipe.datasets.demo import write_phantom
from tbpipe.methods.resolution import resolve_methods
from tbpipe.study.config import load_config
from tbpipe.study.sample import collect_labels
from tbpipe.study.shipped import SHIPPED
from tests.documentation import read_code_blocks
from tests.studies import read_predictions, read_study

LABELS = pd.DataFrame({"finding": [0, 1] * 6})
FOLDS = np.arange(12) // 4
TABLE = pd.DataFrame({"value": np.random.default_rng(0).normal(size=12) + 3 * LABELS.finding})
DATASET = tbpipe.ScanDataset([f"{index}.nii" for index in range(12)], feature_tables={"table": TABLE})


class Prevalence(tbpipe.Method):
    def get_inputs(self):
        return {"table": tbpipe.FeatureTable(name="table")}

    def fit(self, X, y, context):
        self.value_ = np.average(y.binary[:, 0], weights=np.exp(X["table"].value))

    def predict_proba(self, X):
        return np.full((X.scan_count, 1), self.value_)


class SharedCache(Prevalence):
    """Remembers the labels of earlier fits by their features."""

    labels: ClassVar[dict] = {}

    def fit(self, X, y, context):
        self.labels.update(zip(X["table"].value, y.binary[:, 0], strict=True))

    def predict_proba(self, X):
        return np.array([[self.labels.get(value, 0.5)] for value in X["table"].value])


class FirstFitCache(Prevalence):
    cache: ClassVar[dict] = {}

    def fit(self, X, y, context):
        super().fit(X, y, context)
        self.value_ = (self.value_ + self.cache.setdefault("value", self.value_)) / 2


class Unseeded(Prevalence):
    def fit(self, X, y, context):
        self.value_ = np.random.default_rng().random()


class ColumnOrder(Prevalence):
    def predict_proba(self, X):
        return 1 / (1 + np.exp(X["table"].to_numpy()[:, :1]))


class BothClasses(Prevalence):
    def predict_proba(self, X):
        return np.full((X.scan_count, 2, 1), 0.5)


class InSample(Prevalence):
    def cross_validate(self, X, y, context, on_curve):
        return np.tile(y.binary, (3, 1, 1))


class Constant(Prevalence):
    def fit(self, X, y, context):
        self.value_ = 0.5


class Logits(Prevalence):
    def fit(self, X, y, context):
        self.value_ = 2.5


def test_the_leakage_check_passes_an_honest_method():
    tbpipe.check_label_leakage(Prevalence(), DATASET, LABELS, FOLDS)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (SharedCache(), "state that outlives a fit"),
        (FirstFitCache(), "state that outlives a fit"),
        (InSample(), "changed its predictions"),
        (Unseeded(), "context.seed"),
        (Constant(), "shows nothing"),
    ],
)
def test_the_leakage_check_names_what_is_wrong(method, cause):
    with pytest.raises(tbpipe.LabelLeakageError, match=cause):
        tbpipe.check_label_leakage(method, DATASET, LABELS, FOLDS)


@pytest.mark.parametrize(
    ("method", "cause"), [(Logits(), "from 0 to 1, not logits"), (BothClasses(), r"the shape \(2, 1\) per scan")]
)
def test_invalid_probabilities_are_rejected(method, cause):
    with pytest.raises(tbpipe.InputError, match=cause):
        tbpipe.ScanClassifier(method).cross_validate(DATASET, LABELS)


def test_a_new_table_is_read_by_the_training_columns_names():
    def make_dataset(table):
        return tbpipe.ScanDataset(DATASET.paths, feature_tables={"table": table})

    table = TABLE.assign(other=-TABLE.value)
    classifier = tbpipe.ScanClassifier(ColumnOrder()).fit(make_dataset(table), LABELS)
    probabilities = classifier.predict_proba(make_dataset(table[["other", "value"]]))
    np.testing.assert_allclose(probabilities.finding, 1 / (1 + np.exp(TABLE.value)), rtol=1e-6)
    with pytest.raises(tbpipe.InputError, match="lack the column 'other'"):
        classifier.predict_proba(make_dataset(TABLE))


def test_a_views_settings_may_be_lists_but_not_sets():
    class Thresholds(tbpipe.View):
        values: list[int] | frozenset[int] = [-900]  # noqa: RUF012

    assert len({Thresholds(), Thresholds(values=[-900]), Thresholds(values=[0])}) == 2
    with pytest.raises(ValueError, match="Declare it as a tuple"):
        Thresholds(values=frozenset([1]))


@pytest.mark.parametrize(
    ("labels", "folds", "cause"),
    [
        (LABELS[:5], 3, "has 5 rows, but there are 12 scans"),
        (LABELS + 1, 3, "has the value .*2"),
        (LABELS, 2, "at least 3 folds"),
    ],
)
def test_invalid_labels_and_folds_are_named(labels, folds, cause):
    with pytest.raises(tbpipe.InputError, match=cause):
        tbpipe.ScanClassifier(Prevalence()).cross_validate(DATASET, labels, folds)


def test_a_patients_scans_stay_in_one_fold():
    dataset = tbpipe.ScanDataset(DATASET.paths, patients=np.arange(12) % 6, feature_tables={"table": TABLE})
    folds = tbpipe.ScanClassifier(Prevalence()).prepare_training(dataset, LABELS, 3).folds
    assert folds[:6].tolist() == folds[6:].tolist()
    with pytest.raises(tbpipe.InputError, match="one patient's scans in different folds"):
        tbpipe.ScanClassifier(Prevalence()).cross_validate(dataset, LABELS, FOLDS)


@pytest.mark.parametrize(
    ("estimator", "suffix"),
    [
        ("sklearn.linear_model:LogisticRegression", ".onnx"),
        ("sklearn.svm:SVC", ".onnx"),
        ("sklearn.neighbors:NearestCentroid", ".skops"),
    ],
)
def test_a_saved_estimator_gives_the_fitted_ones_probabilities(estimator, suffix, tmp_path):
    entry = {"kind": "sklearn", "estimator": estimator, "features": ["table"]}
    method = tbpipe.ScanClassifier(entry).fit(DATASET, LABELS).method_
    method.save(tmp_path)
    assert (tmp_path / f"column0{suffix}").exists()
    X = tbpipe.InputData({"table": TABLE}, 12)
    loaded = method.clone()
    if suffix == ".skops":
        with pytest.raises(tbpipe.InputError, match=r"--module sklearn\.neighbors"):
            loaded.load(tmp_path, tbpipe.Context({}, trusted_modules=[]))
    loaded.load(tmp_path, tbpipe.Context({}, trusted_modules=["sklearn"] if suffix == ".skops" else []))
    assert loaded.predict_proba(X) == pytest.approx(method.predict_proba(X), abs=1e-4)
    assert np.corrcoef(loaded.predict_proba(X)[:, 0], LABELS.finding)[0, 1] > 0.8


@pytest.mark.parametrize("name", ["autoencoder_metadata", "attention", "lstm"])
def test_the_library_gives_the_workflows_predictions(finished_study, name, monkeypatch):
    study = read_study(finished_study)
    monkeypatch.chdir(finished_study)
    methods = resolve_methods(load_config(finished_study))

    def make_dataset(samples):
        images, masks, patients = zip(*((s.image, s.mask, s.patient) for s in samples), strict=True)
        return tbpipe.ScanDataset(images, masks, patients, pd.DataFrame([dict(s.metadata) for s in samples]))

    classifier = tbpipe.ScanClassifier(methods[name], first_stages={"lungnet": methods["lungnet"]}, name=name)
    arguments = make_dataset(study.training), collect_labels(study.training, study.config.targets)
    folds = list(study.folds.values())
    actual = pd.concat(
        [
            classifier.cross_validate(*arguments, folds),
            classifier.fit(*arguments, folds).predict_proba(make_dataset(study.test)),
        ]
    )
    expected = read_predictions(finished_study)[name].iloc[:, 2:]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_documented_example_takes_under_15_lines_and_no_snakemake(tmp_path):
    source = read_code_blocks("library.md", "python", "## Train and apply a method")[0]
    assert len(source.splitlines()) < 15
    for number, name in enumerate([*"abcdef", "new"]):
        write_phantom(number, tmp_path / f"{name}.nii.gz", tmp_path / "mask.nii.gz")
    pd.DataFrame({"image": [f"{name}.nii.gz" for name in "abcdef"], "caverns": [0, 1] * 3}).to_csv(
        tmp_path / "labels.csv"
    )
    # Fewer steps than the preset's, which would only add time.
    setup = "from tbpipe.study.config import load_preset as p; p('quick').kinds['projections']['training']['steps'] = 2"
    code = f"{setup}\n{source}\nimport sys; assert 'snakemake' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_every_public_name_is_listed_importable_and_documented():
    reference = (SHIPPED / "docs/api.md").read_text(encoding="utf-8")
    assert {"Method", "View", "FeatureExtractor", "read_scan"} <= set(dir(tbpipe))
    for name in dir(tbpipe):
        assert getattr(tbpipe, name).__doc__ and name in reference, name
