"""`tbpipe evaluate`"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tbpipe import InputError, evaluate_predictions, load_model, read_scan
from tbpipe.batch import evaluate
from tests.imaging.dicom_writer import write_series


@pytest.fixture
def cohort(working_directory, model):
    """Write 40 random predictions to predictions.csv, and their labels in reverse order to labels.csv."""
    rng = np.random.default_rng(0)
    scan_ids = [f"s{number}" for number in range(40)]
    predicted = pd.DataFrame(
        rng.random((40, 7)), pd.Index(scan_ids, name="scan"), model.manifest.get_columns("ensemble")
    )
    labels = pd.DataFrame({"Caverns": np.where(predicted["caverns"] > rng.random(40), "yes", "no")}, predicted.index)
    labels["severity"] = rng.integers(1, 6, 40)
    predicted.to_csv("predictions.csv")
    labels[::-1].to_csv("labels.csv")
    return predicted, labels


@pytest.fixture
def stub_report(monkeypatch):
    """Replace `write_report` with a no-op, since rendering takes seconds."""
    monkeypatch.setattr(evaluate, "write_report", lambda *_: None)


def test_evaluate_uses_the_stored_thresholds_and_writes_the_report(tbpipe, model, cohort):
    predicted, labels = cohort
    output = tbpipe("evaluate model predictions.csv --labels labels.csv --method lungnet")
    scores = pd.read_csv("evaluation/leaderboard.csv").set_index("target")
    page = Path("evaluation/report.html").read_text()
    for target, y_true in (("caverns", labels["Caverns"] == "yes"), ("severity", labels["severity"] <= 3)):
        threshold = model.manifest.methods["lungnet"].validation[target].threshold
        row = scores.loc[target]
        assert (row["method"], row["set"], row["threshold"]) == ("lungnet", "external", pytest.approx(threshold))
        assert row["auc"] == pytest.approx(roc_auc_score(y_true, predicted[target]), abs=1e-6)
        assert row["accuracy"] == pytest.approx(np.mean((predicted[target] >= threshold) == y_true), abs=1e-6)
        assert f"{row['auc']:.3f}" in page
    assert "because labels.csv has no column: 'left_affected'" in output
    assert "because labels.csv has no column" in page


def test_evaluate_reads_the_method_and_dicom_patient_ids_from_the_record(tbpipe, stub_report):
    for name in "ab":
        scan = read_scan(f"scans/{name}.nii.gz")
        write_series(
            Path("export", name), scan.hu, scan.affine, PatientID=f"P-{name}", StudyInstanceUID=f"1.{ord(name)}"
        )
    Path("labels.csv").write_text("id,caverns\nP-b,0\nP-a,1\nP-z,1\n")
    tbpipe("predict model export --method measurements --out out")
    output = tbpipe("evaluate model out/predictions.csv --labels labels.csv")
    probability_a, probability_b = pd.read_csv("out/predictions.csv")["caverns"]
    row = pd.read_csv("out/evaluation/leaderboard.csv").iloc[0]
    assert (row["method"], row["auc"]) == ("measurements", (np.sign(probability_a - probability_b) + 1) / 2)
    assert "because there is no prediction: 'P-z'" in output

    with pytest.raises(InputError, match="was made by 'measurements', not 'lstm'"):
        tbpipe("evaluate model out/predictions.csv --labels labels.csv --method lstm")
    record_path = Path("out/predictions.json")
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | {"model": "another"}))
    with pytest.raises(InputError, match="made with another model"):
        tbpipe("evaluate model out/predictions.csv --labels labels.csv")


def test_counts_deduplicate_patients_and_exclude_unknown_labels(cohort, stub_report):
    _, labels = cohort
    labels["person"] = np.arange(40) // 2
    labels.loc[["s0", "s1"], "Caverns"] = ""
    labels["set"] = ["train", *["test"] * 39]
    labels[:-2].to_csv("labels.csv")
    result = evaluate_predictions(load_model("model"), "predictions.csv", "labels.csv", patient_column="person")
    assert result.scores.set_index("target").loc["caverns", ["scans", "patients"]].tolist() == [36, 18]
    assert "because labels.csv has no row: 's38', 's39'" in "".join(result.warnings)
    assert "Marked as training scans: 's0'." in "".join(result.warnings)
    assert "the thresholds are those of ensemble" in result.warnings[0]


def test_age_column_is_not_matched_against_numeric_scan_ids(cohort, stub_report):
    predicted, labels = (table.rename(index=lambda scan_id: scan_id[1:]) for table in cohort)
    predicted.to_csv("predictions.csv")
    labels.assign(age=np.arange(40)[::-1]).to_csv("labels.csv")
    scores = evaluate_predictions(load_model("model"), "predictions.csv", "labels.csv").scores.set_index("target")
    expected = roc_auc_score(labels["Caverns"] == "yes", predicted["caverns"])
    assert scores.loc["caverns", "auc"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("file_name", "old", "new", "expected_message"),
    [
        ("labels.csv", "yes", "maybe", "column 'caverns': 'maybe' is not one of the classes"),
        ("labels.csv", "Caverns,severity", "x,y", "no column for any of the targets"),
        ("labels.csv", "\ns", "\nt", "names none of the scans"),
        ("predictions.csv", "s3,0.", "s3,7.", "row 5, column 'severity'.*not a probability"),
        ("predictions.csv", "s3,", "s2,", "'s2' is a duplicate"),
        ("predictions.csv", "caverns", "cavern", "no column 'caverns'"),
    ],
)
def test_invalid_tables_are_rejected(tbpipe, cohort, file_name, old, new, expected_message):
    Path(file_name).write_text(Path(file_name).read_text().replace(old, new))
    with pytest.raises(InputError, match=expected_message):
        tbpipe("evaluate model predictions.csv --labels labels.csv")


def test_evaluate_overwrites_its_outputs_but_not_user_files(tbpipe, cohort, stub_report):
    command = "evaluate model predictions.csv --labels labels.csv"
    tbpipe(command)
    tbpipe(command)
    Path("evaluation/report").mkdir()
    Path("evaluation/report/notes.txt").write_text("user content")
    with pytest.raises(InputError, match=r"notes\.txt would be replaced"):
        tbpipe(command)
