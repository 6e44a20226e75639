"""Predicting one scan from Python."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tbpipe
from tbpipe.imaging.measurements.lungs import Examination
from tbpipe.inference.cohort import Range
from tbpipe.inference.directory import ModelDirectory
from tbpipe.networks.backbones import FrozenBackbone
from tests.studies import SHEET, read_predictions

METADATA = {"age": 50, "sex": "male", "smoker": 1, "relapse": 0}


@pytest.fixture(scope="module")
def lungs(finished_study):
    scan = tbpipe.read_scan(finished_study / "results/phantoms/3.nii.gz")
    return scan, tbpipe.read_mask(finished_study / "results/phantoms/3_mask.nii.gz", scan)


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count_calls(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: counts.update([owner.__name__]) or original(*arguments))

    for view in (tbpipe.SliceView, tbpipe.TileView, tbpipe.ProjectionView, tbpipe.CropView):
        count_calls(view, "compute")
    count_calls(Examination, "__init__")
    count_calls(FrozenBackbone, "extract_features")
    return counts


def test_every_method_gives_the_workflows_probabilities(model, finished_study):
    tables = read_predictions(finished_study)
    assert sorted(model.methods) == sorted(tables)
    for _, row in pd.read_csv(finished_study / SHEET).query("set == 'test'").iterrows():
        scan = tbpipe.read_scan(finished_study / row["image"])
        mask = tbpipe.read_mask(finished_study / row["mask"], scan)
        for method, table in tables.items():
            expected = table.drop(columns=["set", "fold"]).loc[row["scan"]].to_dict()
            assert model.predict(scan, mask, row, method).probabilities == pytest.approx(expected, abs=1e-3), method


def test_a_method_computes_only_its_own_views(model, lungs, calls):
    model.predict(*lungs, method="lstm")
    assert calls == {"SliceView": 1}


def test_an_ensemble_computes_each_view_once_and_only_for_selected_members(working_directory, lungs, calls):
    path = working_directory / "model/methods/ensemble/ensemble.json"
    ensemble = json.loads(path.read_text())
    members = ["lungnet", "lstm", "resnet50", "semantic", "measurements", "attention"]
    path.write_text(json.dumps(ensemble | {"blends": {name: {"members": members} for name in ensemble["blends"]}}))
    ModelDirectory(working_directory / "model").write_checksums()
    tbpipe.ct_report(tbpipe.load_model("model").predict(*lungs), "scan")
    assert calls == {"SliceView": 1, "TileView": 1, "Examination": 1, "FrozenBackbone": 2}


def test_a_method_on_tables_imports_neither_torch_nor_snakemake(working_directory):
    code = (
        "import sys, tbpipe;"
        "tbpipe.predict_scans(tbpipe.load_model('model'), 'scans/a.nii.gz', 'out', 'masks', method='measurements');"
        "assert not {'torch', 'snakemake', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (working_directory / "out/a.html").exists()


def test_metadata_may_be_spelled_in_other_ways(model, lungs):
    variant = {"Age": "50.0", "SEX": " Male", "smoker": True, "relapse": "no", "ward": 7}
    assert model.predict(*lungs, variant, "metadata").metadata == model.predict(*lungs, METADATA, "metadata").metadata
    with pytest.raises(tbpipe.InputError, match="metadata 'age': 'old' is not a number"):
        model.predict(*lungs, {"age": "old"}, "metadata")


def test_missing_metadata_is_named_where_the_method_reads_it(model, lungs):
    assert model.predict(*lungs, METADATA, "metadata").warnings == []
    (warning,) = model.predict(*lungs, {"age": np.nan, "sex": "male", "relapse": 0}, "metadata").warnings
    assert warning.startswith("Metadata is missing: age, smoker.")
    assert model.predict(*lungs, method="lungnet").warnings == []


def test_unusual_metadata_is_named(model, lungs):
    age, sex = model.predict(*lungs, METADATA | {"age": 600, "sex": "m"}, "metadata").warnings
    assert "age is 600" in age
    assert "sex is 'm', which no training scan had" in sex


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda scan, mask: (replace(scan, affine=scan.affine @ np.diag([1, 1, 1.6, 1])), mask), "slice spacing is 8"),
        (
            lambda scan, mask: (
                replace(scan, hu=np.where((mask > 0) & (scan.hu < -700), scan.hu + 150, scan.hu)),
                mask,
            ),
            "median density of the right lung",
        ),
        (lambda scan, mask: (replace(scan, hu=scan.hu[:, ::-1]), mask[:, ::-1]), "orientation"),
        (lambda scan, mask: (scan, mask * (mask == 1)), "excess of the right lung"),
    ],
)
def test_a_scan_unlike_the_cohort_gets_a_warning(model, lungs, change, expected):
    warnings = model.predict(*change(*lungs), METADATA, "metadata").warnings
    assert any(warning.startswith("Unlike the training cohort") and expected in warning for warning in warnings)


def test_far_means_half_the_range_beyond_it():
    assert [Range(low=10, high=20).is_outlier(value) for value in (4, 6, 24, 26, np.nan)] == [1, 0, 0, 1, 0]
    assert not Range(low=5, high=5).is_outlier(5.5, min_tolerance=1)


def test_wrong_arguments_say_what_is_right(model, lungs):
    scan, mask = lungs
    with pytest.raises(tbpipe.InputError, match=r"unknown method 'lungnte'\. Did you mean 'lungnet'"):
        model.predict(scan, mask, method="lungnte")
    for invalid_mask in (mask[1:], mask > 0, (mask > 0).astype(np.uint8) * 255):
        with pytest.raises(tbpipe.InputError, match="1 in the right lung"):
            model.predict(scan, invalid_mask)
