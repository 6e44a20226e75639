"""Whole studies, from their files to the tables that users read."""

import shutil

import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import tbpipe
from tbpipe.cli.app import app
from tbpipe.methods.registry import DEFAULT_METHODS
from tbpipe.study.shipped import SHIPPED
from tests.studies import (
    SHEET,
    copy_study,
    edit_config,
    edit_sheet,
    list_pending_jobs,
    make_study,
    read_predictions,
    run_in_process,
    run_snakemake,
)


def read_leaderboard(study):
    return pd.read_csv(study / "results/leaderboard.csv")


def test_the_run_ends_with_the_leaderboard_marked_as_synthetic(finished_study):
    output = (finished_study / "terminal.txt").read_text().split("(100%) process")[-1]
    assert all(method in output for method in DEFAULT_METHODS)
    assert "synthetic" in output.lower()
    scores = read_leaderboard(finished_study).dropna(subset="auc")
    assert set(scores.method) == DEFAULT_METHODS.keys() and set(scores.set) == {"cv", "test"}
    assert scores.synthetic.all() and (scores.auc_low <= scores.auc_high).all()


def test_folds_and_submissions_hold_what_the_sheet_and_the_predictions_say(finished_study):
    results = finished_study / "results"
    sheet = pd.read_csv(finished_study / SHEET).query("set == 'train'")
    assert pd.read_csv(results / "folds.csv").to_numpy().tolist() == sheet[["scan", "fold"]].to_numpy().tolist()
    official = {
        "SVR.txt": ["severity"],
        "CTR.txt": ["left_affected", "right_affected", "calcification", "caverns", "pleurisy", "capacity_decrease"],
    }
    for method, table in read_predictions(finished_study).items():
        for name, columns in official.items():
            submitted = pd.read_csv(results / "submission" / method / name, names=["scan", *columns], index_col="scan")
            pd.testing.assert_frame_equal(
                submitted, table.query("set == 'test'")[columns], atol=1e-6, check_dtype=False
            )


def test_a_misspelt_key_stops_snakemake_with_the_right_one(tmp_path):
    process = run_snakemake(make_study(tmp_path, sede=1), "--dry-run", check=False)
    assert process.returncode and "Did you mean 'seed'?" in process.stdout and "Traceback" not in process.stdout


def test_a_section_that_is_pasted_in_twice_stops_snakemake(tmp_path):
    study = make_study(tmp_path)
    with (study / "config/config.yaml").open("a") as config:
        config.write("shared: {hidden: 4}\n")
    process = run_snakemake(study, "--dry-run", check=False)
    assert process.returncode and "'shared' is in line" in process.stdout and "Traceback" not in process.stdout


def test_lungnet_on_coronal_slices_takes_one_line_and_reruns_only_the_ensemble(finished_study, tmp_path):
    study = copy_study(finished_study, tmp_path / "study")
    with edit_config(study) as config:
        config["methods"] = DEFAULT_METHODS | {"coronal": {"kind": "lungnet", "slices": {"axis": "coronal"}}}
    jobs = run_in_process(study)
    assert [job.rule for job in jobs].count("views") == 2
    trained = {job.name for job in jobs if job.rule.startswith("fit")}
    assert trained == {"fit_folds: method coronal", "fit_final: method coronal", "fit_method: method ensemble"}
    assert "coronal" in set(read_leaderboard(study).method)


def test_each_methods_compute_time_comes_from_the_benchmarks(finished_study):
    def sum_minutes(*patterns):
        files = [file for pattern in patterns for file in (finished_study / "results/benchmarks").glob(pattern)]
        return sum(pd.read_csv(file, sep="\t").s[0] for file in files) / 60

    times = pd.read_csv(finished_study / "results/report/compute-time.csv", index_col="method")
    own_minutes = sum_minutes("fit_method/lstm.tsv", "apply_method/lstm.tsv")
    assert times.loc["lstm", "own jobs"] == pytest.approx(own_minutes, abs=0.006)
    assert times.loc["lstm", "shared jobs"] == pytest.approx(times.loc["lungnet", "total"], abs=0.011)


def test_the_papers_runs_leave_the_ensemble_alone_and_outlive_a_plain_run(finished_study, tmp_path):
    study = copy_study(finished_study, tmp_path / "study")
    with edit_config(study) as config:
        config["methods"] = dict(DEFAULT_METHODS)
    runs = yaml.safe_load((SHIPPED / "config/papers.yaml").read_text())["methods"]
    shutil.copy(SHIPPED / "config/papers.yaml", study / "config")
    jobs = run_in_process(study, "--configfile", "config/papers.yaml")
    assert not [job for job in jobs if "ensemble" in job.name]
    assert set(read_leaderboard(study).method) == runs.keys() | DEFAULT_METHODS.keys()

    assert {job.rule for job in run_in_process(study)} == {"leaderboard", "report", "model"}
    assert set(read_leaderboard(study).method) == DEFAULT_METHODS.keys()
    assert read_predictions(study).keys() == runs.keys() | DEFAULT_METHODS.keys()
    assert [file.name for file in (study / "results/submission/fsei_svr_lstm").iterdir()] == ["SVR.txt"]
    assert set(read_predictions(study)["fsei_svr_lungnet"].query("fold == 0").severity) <= {0, 1}


def test_patients_with_reference_slices_are_excluded_for_all_methods(tmp_path):
    slices = {"filter": "similar", "references": [{"scan": "phantom_000", "slice": 20}]}
    study = make_study(tmp_path, test=0, methods={"metadata": None, "lungnet": {"slices": slices}})
    with edit_sheet(study) as sheet:
        sheet.loc[3, "patient"] = sheet.patient[0]
    run_in_process(study)
    for table in read_predictions(study).values():
        assert set(sheet.scan) - set(table.index) == {"phantom_000", "phantom_003"}


def test_a_multiclass_target_with_unknown_labels_goes_through_every_method(finished_study, tmp_path):
    study = copy_study(finished_study, tmp_path / "study")
    with edit_sheet(study) as sheet:
        sheet["TypeOfTB"] = ["1", "1", "1", "2", "2", "2", "3", "3", "3", "4", "", "1", "2", ""]
    with edit_config(study) as config:
        config["targets"] = {"type": {"column": "TypeOfTB", "kind": "multiclass", "classes": [1, 2, 3, 4, 5]}}
    run_in_process(study)
    for table in read_predictions(study).values():
        assert list(table)[2:] == [f"type:{n}" for n in range(1, 6)]
        assert table.iloc[:, 2:].sum(axis=1).tolist() == pytest.approx([1] * 14, abs=1e-5)
    assert set(read_leaderboard(study).method) == DEFAULT_METHODS.keys()


def test_the_architecture_with_the_best_validation_loss_is_fine_tuned(tmp_path):
    architectures = [
        {"widths": [1, 1], "code_size": 3},
        {"widths": [8, 8], "code_size": 24},
        {"widths": [2, 2], "code_size": 5},
    ]
    study = make_study(tmp_path, test=0, methods={"autoencoder": {"autoencoder": {"architectures": architectures}}})
    run_in_process(study, "results/predictions/autoencoder.csv")
    joint = list(study.glob("results/work/autoencoders/*/joint"))
    (final,) = study.glob("results/work/autoencoders/*/final")
    losses = [pd.read_json(directory / "both.curve.json").validation_loss.min() for directory in joint]
    assert len(set(losses)) == len(architectures)
    assert (final / "autoencoder.json").read_text() == (
        joint[losses.index(min(losses))] / "autoencoder.json"
    ).read_text()

    with edit_config(study) as config:
        config["methods"]["autoencoder"]["autoencoder"]["final_epochs"] = 3
    rules = [job.rule for job in list_pending_jobs(study)]
    assert [rule for rule in rules if rule.startswith("autoencoder_")] == ["autoencoder_final"]


def test_a_target_without_labels_is_not_predicted_for_a_new_scan(tmp_path):
    study = make_study(tmp_path, test=0, methods={"metadata": None, "lungnet": None, "ensemble": None})
    with edit_sheet(study) as sheet:
        sheet["caverns"] = ""
    run_in_process(study)
    scan = tbpipe.read_scan(study / "results/phantoms/0.nii.gz")
    prediction = tbpipe.load_model(study / "results/model").predict(scan)
    assert prediction.probabilities.keys() - prediction.calls.keys() == {"caverns"}
    assert "caverns" not in prediction.evidence
    assert tbpipe.ct_report(prediction, "new").count("not learned") == 1


def test_fetch_checks_a_local_file_of_weights(tmp_path):
    study = make_study(tmp_path)
    assert "test_resnet: backbone.safetensors" in CliRunner().invoke(app, ["fetch", str(study)]).output
    (study / "backbone.safetensors").write_text("not weights")
    assert "could not be loaded" in str(CliRunner().invoke(app, ["fetch", str(study)]).exception)
