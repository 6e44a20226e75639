"""No label reaches its own prediction, for every default method, through Snakemake."""

import numpy as np
import pandas as pd
import pytest

from tbpipe.methods.registry import DEFAULT_METHODS
from tests.studies import (
    LOCAL_OPTIONS,
    copy_study,
    edit_config,
    edit_sheet,
    read_predictions,
    run_in_process,
    run_snakemake,
)

FINDINGS = ["left_affected", "right_affected", "calcification", "caverns", "pleurisy", "capacity_decrease"]
FLIPPED_FOLD = 1


def flip_fold_labels(study):
    with edit_sheet(study) as sheet:
        rows = sheet.fold == str(FLIPPED_FOLD)
        sheet.loc[rows, FINDINGS] = sheet.loc[rows, FINDINGS].replace({"0": "1", "1": "0"})
        sheet.loc[rows, "severity"] = np.where(sheet.severity[rows] <= "3", "5", "1")


def assert_no_leakage(study, flipped_study, methods):
    for method in methods:
        path = f"results/work/methods/{method}/cv/probabilities.npy"
        before = np.load(study / path)
        after = np.load(flipped_study / path)
        np.testing.assert_array_equal(before[FLIPPED_FOLD], after[FLIPPED_FOLD], err_msg=method)
        assert not np.array_equal(before, after), f"{method} should have learned from the flipped labels"


@pytest.fixture(scope="module")
def flipped_study(finished_study, build_once):
    def build(directory):
        flip_fold_labels(copy_study(finished_study, directory))
        run_snakemake(directory, "results/work/methods/ensemble/cv", *LOCAL_OPTIONS)

    return build_once("flipped", build)


def test_a_folds_labels_reach_neither_its_predictions_nor_its_inner_predictions(finished_study, flipped_study):
    assert_no_leakage(finished_study, flipped_study, DEFAULT_METHODS)


def test_optional_methods_and_augmented_copies_leak_no_label(finished_study, tmp_path):
    study = copy_study(finished_study, tmp_path / "study")
    targets = {"targets": ["severity", "caverns"]}
    methods = {
        "foundation": targets,
        "outside_lungs": targets,
        "augmented": targets | {"kind": "resnet50", "acquisition": {"copies": 1}},
    }
    with edit_config(study) as config:
        config["methods"] = methods
    results = [f"results/predictions/{method}.csv" for method in methods]
    jobs = run_in_process(study, *results)
    simulated_views = [job.name for job in jobs if job.name.startswith("views: simulated_view")]
    assert len(simulated_views) == 1 and "train" in simulated_views[0]

    flipped = copy_study(study, tmp_path / "flipped")
    flip_fold_labels(flipped)
    run_in_process(flipped, *results)
    assert_no_leakage(study, flipped, methods)


def test_a_folds_reported_predictions_are_those_made_without_it(finished_study):
    for method, table in read_predictions(finished_study).items():
        nested = np.load(finished_study / f"results/work/methods/{method}/cv/probabilities.npy")
        training = table.query("set == 'train'")
        expected = nested[training.fold.astype(int), np.arange(len(training))]
        np.testing.assert_array_equal(training.iloc[:, 2:].to_numpy(np.float32), expected, err_msg=method)


def test_test_scans_affect_no_other_prediction(finished_study, tmp_path):
    study = copy_study(finished_study, tmp_path / "study")
    with edit_sheet(study) as sheet:
        excluded, kept = sheet.index[sheet.set == "test"]
        sheet.loc[kept, FINDINGS] = "1"
        sheet.loc[excluded, "set"] = "exclude"
    jobs = run_in_process(study, *(f"results/predictions/{method}.csv" for method in DEFAULT_METHODS))
    assert not [job for job in jobs if job.rule.startswith(("fit", "autoencoder", "sweep"))]
    for method, before in read_predictions(finished_study).items():
        after = read_predictions(study)[method]
        pd.testing.assert_frame_equal(before.drop(sheet.scan[excluded]), after, check_exact=True)


def test_every_scan_gets_a_probability_for_every_target(finished_study):
    tables = read_predictions(finished_study)
    assert tables.keys() == DEFAULT_METHODS.keys()
    for table in tables.values():
        assert list(table) == ["set", "fold", "severity", *FINDINGS]
        assert table.set.tolist() == ["train"] * 12 + ["test"] * 2
        assert table.iloc[:, 2:].stack().between(0, 1).all()
