"""`tbpipe predict`"""

import json
import shutil
import socket
from pathlib import Path

import nibabel
import pandas as pd
import pytest

from tbpipe import InputError, load_model, predict_scans, read_scan
from tbpipe.batch import scan_outputs, workers
from tbpipe.importers.output_layout import get_report_name
from tbpipe.io.tables import read_table
from tests.imaging.dicom_writer import write_series
from tests.studies import read_predictions as read_study_predictions

FAST_OPTIONS = "--method measurements --out out"


def read_predictions(directory="out"):
    return pd.read_csv(f"{directory}/predictions.csv", index_col="scan")


def list_reports():
    return sorted(path.name for path in Path("out").glob("*.html"))


def test_copied_model_reproduces_the_workflow_predictions_offline(tbpipe, finished_study, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("unexpected network connection"))
    phantoms = finished_study / "results/phantoms"
    sheet = finished_study / "config/samples.csv"
    output = tbpipe(
        f"predict model {phantoms}/12.nii.gz {phantoms}/13.nii.gz --masks {phantoms} --metadata {sheet} --out out"
    )
    expected = read_study_predictions(finished_study)["ensemble"].query("set == 'test'").drop(columns=["set", "fold"])
    assert list(read_predictions().columns) == list(expected.columns)
    assert read_predictions().to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-3)
    assert list_reports() == ["12.html", "13.html"]
    assert "Predicted 2 of 2 scans with ensemble" in output


def test_directory_with_mixed_formats_gives_equal_predictions(tbpipe):
    scan = read_scan("scans/b.nii.gz")
    Path("mixed").mkdir()
    shutil.copy("scans/b.nii.gz", "mixed/nifti.nii.gz")
    shutil.copy("masks/b.nii.gz", "mixed/nifti_mask.nii.gz")
    write_series(Path("mixed/visit/series 2"), scan.hu, scan.affine, PatientID="P7")
    assert "named like masks" in tbpipe(f"predict model mixed {FAST_OPTIONS}")
    table = read_predictions()
    assert table.loc["visit"].to_numpy() == pytest.approx(table.loc["nifti"].to_numpy(), abs=1e-3)
    tbpipe("predict model mixed/visit --method measurements --out single")
    assert read_predictions("single").equals(table.loc[["visit"]])


def test_unreadable_scans_are_skipped_and_set_the_exit_code(tbpipe):
    tbpipe(f"predict model scans/b.nii.gz --masks masks {FAST_OPTIONS}")
    Path("scans/b.nii.gz").write_bytes(Path("scans/b.nii.gz").read_bytes()[:5000])
    Path("empty").mkdir()
    output = tbpipe(f"predict model missing.nii empty scans --masks masks {FAST_OPTIONS}", exit_code=1)
    assert list(read_predictions().index) == ["a", "c"]
    assert list_reports() == ["a.html", "c.html"]
    errors = {scan["scan"]: scan["error"] for scan in json.loads(Path("out/predictions.json").read_text())["scans"]}
    reported_ids = [name for name, error in errors.items() if error and f"Error: {error}" in output]
    assert reported_ids == ["missing", "empty", "b"]


def test_unexpected_exception_does_not_abort_other_scans(tbpipe, monkeypatch):
    def render_report(prediction, name, remarks):
        if name == "a":
            raise MemoryError("too large")
        return "page"

    monkeypatch.setattr(scan_outputs, "ct_report", render_report)
    assert "a.nii.gz: MemoryError: too large" in tbpipe(
        f"predict model scans --masks masks {FAST_OPTIONS}", exit_code=1
    )
    assert list(read_predictions().index) == ["b", "c"]


def test_missing_inputs_are_reported_on_the_terminal_and_the_page(tbpipe):
    Path("masks/b.nii.gz").unlink()
    Path("table.csv").write_text("File;AGE;Sex;smoker\nA.nii.gz;50,5;male;yes\nother;x;y;z\n")
    output = tbpipe(
        "predict model scans/a.nii.gz scans/b.nii.gz --masks masks --metadata table.csv --method metadata --out out"
    )
    assert "has no column 'relapse'" in output
    assert "has no row for 'b'" in output
    report_a, report_b = (Path(f"out/{name}.html").read_text() for name in "ab")
    assert "Metadata is missing: relapse." in report_a
    assert "<td>50.5</td>" in report_a
    assert "Metadata is missing: age, sex, smoker, relapse." in report_b
    assert ["No mask is named after this scan" in text for text in (report_a, report_b, output)] == [False, True, True]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("scan,age\na,fifty\n", r"row 2, column 'age': 'fifty' is not a number"),
        ("scan,age\na,50\na,60\n", "rows 2 and 3 are both for 'a'"),
        ("scan,age\nz,50\n", "names none of the scans"),
        ("scan,weight\na,50\n", "none of the model's metadata columns"),
    ],
)
def test_invalid_metadata_table_is_rejected_before_processing(tbpipe, content, expected_message):
    Path("table.csv").write_text(content)
    with pytest.raises(InputError, match=expected_message):
        tbpipe("predict model scans --metadata table.csv --method metadata --out out")
    assert not Path("out").exists()


def test_files_with_the_same_name_get_separate_masks_and_reports(tbpipe, model):
    for name in "ab":
        for source, destination in (("scans", "visits"), ("masks", "visit_masks")):
            Path(destination, name).mkdir(parents=True)
            shutil.copy(f"{source}/{name}.nii.gz", f"{destination}/{name}/ct.nii.gz")
    tbpipe(f"predict model visits/a/ct.nii.gz visits/b/ct.nii.gz visits/b/ct.nii.gz --masks visit_masks {FAST_OPTIONS}")
    assert list_reports() == ["a.html", "b.html"]
    expected = model.predict("scans/b.nii.gz", "masks/b.nii.gz", method="measurements").probabilities
    assert read_predictions().loc["b"].to_dict() == pytest.approx(expected)


def test_special_characters_in_scan_ids_are_escaped(tbpipe):
    name = "=1+<b>[red]\x1b"
    shutil.copy("scans/a.nii.gz", f"{name}.nii.gz")
    output = tbpipe(f"predict model '{name}.nii.gz' --masks masks/a.nii.gz --method metadata --out out")
    assert r"=1+<b>[red]\x1b" in output
    assert Path("out/predictions.csv").read_text().splitlines()[1].startswith("'=1+")
    assert read_table(Path("out/predictions.csv"), ["scan"]).rows[0]["scan"] == name
    assert "CT report: =1+&lt;b&gt;" in Path("out", *list_reports()).read_text()


def test_report_name_is_the_scan_id_unless_that_is_an_unsafe_file_name():
    assert [get_report_name(name) for name in ("P 7.b", "Müller")] == ["P 7.b.html", "Müller.html"]
    report_names = {get_report_name(name) for name in ("../up", "a/b", "a\\b", ".hidden", "NUL", "x" * 300)}
    assert len(report_names) == 6
    assert all(name.removesuffix(".html").replace("-", "").isidentifier() and len(name) < 60 for name in report_names)


def test_user_files_are_not_overwritten(tbpipe):
    command = f"predict model scans/a.nii.gz --masks masks {FAST_OPTIONS}"
    Path("out").mkdir()
    Path("out/a.html").write_text("user content")
    with pytest.raises(InputError, match=r"a\.html would be replaced"):
        tbpipe(command)
    Path("out/a.html").rename("out/notes.html")
    tbpipe(command)
    with pytest.raises(InputError, match=r"predictions for other scans \('a'\)"):
        tbpipe(command.replace("a.nii", "b.nii"))
    read_predictions().assign(remark="checked").to_csv("out/predictions.csv")
    with pytest.raises(InputError, match=r"predictions\.csv would be replaced"):
        tbpipe(command)
    with pytest.raises(InputError, match="Give --out a writable directory"):
        tbpipe(f"{command}/notes.html")
    assert Path("out/notes.html").read_text() == "user content"


def test_report_is_independent_of_the_stored_orientation(tbpipe):
    reoriented = nibabel.load("scans/a.nii.gz").as_reoriented([[1, -1], [0, -1], [2, -1]])
    nibabel.save(reoriented, "reoriented.nii.gz")
    for name, scan in (("first", "scans/a.nii.gz"), ("second", "reoriented.nii.gz")):
        tbpipe(f"predict model {scan} --masks masks/a.nii.gz --method attention --out {name}")
    first, second = (Path(page).read_text().split("<main>")[1] for page in ("first/a.html", "second/reoriented.html"))
    assert first.split("stored as")[0] == second.split("stored as")[0]


def test_parallel_and_serial_predictions_are_equal(tbpipe, monkeypatch):
    monkeypatch.setattr(workers, "SCANS_PER_WORKER", 1)
    Path("scans/corrupt.nii.gz").write_bytes(b"no scan")
    tbpipe("predict model scans --masks masks --out serial --cores 1", exit_code=1)
    monkeypatch.setattr(scan_outputs, "ct_report", lambda *_: pytest.fail("a scan was predicted in the main process"))
    tbpipe("predict model scans --masks masks --out out --cores 2", exit_code=1)
    pd.testing.assert_frame_equal(read_predictions(), read_predictions("serial"), atol=1e-5)
    assert list_reports() == ["a.html", "b.html", "c.html"]


def test_workers_reject_a_model_that_was_replaced_after_loading(working_directory, monkeypatch):
    monkeypatch.setattr(workers, "SCANS_PER_WORKER", 1)
    model = load_model("model")
    shutil.rmtree("model")
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/model", "model")
    with pytest.raises(InputError, match="has changed since it was opened"):
        predict_scans(model, "scans", "out", cores=2)


def test_flagged_scan_is_predicted_and_listed_by_predict_and_evaluate(tbpipe):
    mask = nibabel.load("masks/a.nii.gz")
    nibabel.save(nibabel.Nifti1Image((mask.get_fdata() == 1).astype("uint8"), mask.affine), "masks/a.nii.gz")
    output = tbpipe(f"predict model scans --masks masks {FAST_OPTIONS}")
    assert read_predictions().notna().all(axis=None)
    measurements = pd.read_csv("out/measurements.csv", index_col="scan")
    assert measurements["left_volume_ml"].isna().to_dict() == {"a": True, "b": False, "c": False}
    assert f"[1/3] a: flagged {measurements.loc['a', 'qc_flags']}" in output
    assert "What to do: " in output
    Path("labels.csv").write_text("scan,caverns\na,1\nb,0\nc,1\n")
    assert "QC flags are set on 1 of the 3 scans: 'a'" in tbpipe(
        "evaluate model out/predictions.csv --labels labels.csv"
    )
