"""`tbpipe measure`"""

import json
import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

import tbpipe
from tbpipe.batch import scan_outputs
from tbpipe.batch.outputs import OutputDirectory
from tbpipe.cli.app import app
from tbpipe.datasets.phantom import Cavity, Chest, Lesion, render_chest
from tbpipe.importers.output_layout import CHECKSUMS_FILE, FINDING_NAMES, get_directory_name
from tbpipe.io.tables import read_table
from tests.imaging.dicom_writer import write_series

COMMAND = [sys.executable, "-c", "from tbpipe.cli.app import main; main()"]
FORMAT_1_MODEL = Path(__file__).parents[1] / "fixtures/format-1/model"
CHESTS = {
    "a": Chest(lesions=(Cavity("left", (0, 0, 40), (14, 14, 14), wall_mm=7),)),
    "b": Chest(lesions=(Lesion("right", (8, 0, 10), (25, 25, 40)),)),
}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    for name, chest in CHESTS.items():
        scan, mask = render_chest(chest, spacing_mm=(4, 4, 5))
        for subdirectory, values in (("scans", np.rint(scan.hu).astype(np.int16)), ("masks", mask)):
            (directory / subdirectory).mkdir(exist_ok=True)
            image = nibabel.Nifti1Image(values, scan.affine).as_reoriented([[0, -1], [1, -1], [2, 1]])
            nibabel.save(image, directory / subdirectory / f"{name}.nii.gz")
    return directory


@pytest.fixture(autouse=True)
def working_directory(input_directory, tmp_path, monkeypatch):
    """Change to a directory with scans/a.nii.gz with a cavity, scans/b.nii.gz with a consolidation, and masks/."""
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run_measure(arguments, exit_code=0):
    result = CliRunner().invoke(app, ["measure", "--cores", "1", *shlex.split(arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def read_measurements(directory="out"):
    return pd.read_csv(f"{directory}/measurements.csv", index_col="scan")


def list_outputs():
    return sorted(path.relative_to("out").as_posix() for path in Path("out").rglob("[!.]*") if path.is_file())


def erase_left_lung(path):
    """Edit a mask as a viewer does: through ITK."""
    mask = sitk.ReadImage(path)
    sitk.WriteImage(mask * (mask == 1), path)


def test_tables_match_the_library_results():
    output = run_measure("scans --masks masks --out out")
    assert list_outputs() == ["a.html", "b.html", "lesions.csv", "measurements.csv", "measurements.json"]
    assert output.splitlines()[:3] == ["Measuring 2 scans", "[1/2] a: done", "[2/2] b: done"]
    scan = tbpipe.read_scan("scans/a.nii.gz")
    expected = tbpipe.measure_lungs(scan, tbpipe.read_mask("masks/a.nii.gz", scan))
    assert list(read_measurements().columns) == [*expected, "qc_flags"]
    assert read_measurements().loc["a", list(expected)].to_dict() == pytest.approx(expected, abs=1e-4, nan_ok=True)
    assert read_measurements()["qc_flags"].isna().all()

    (cavity,) = pd.read_csv("out/lesions.csv").query("type == 'cavity'").itertuples()
    assert (cavity.scan, cavity.side) == ("a", "left")
    position_mm = cavity.position_x_mm, cavity.position_y_mm, cavity.position_z_mm
    assert position_mm == pytest.approx(CHESTS["a"].compute_lesion_center_mm(CHESTS["a"].lesions[0]), abs=4)
    stored_index = cavity.voxel_i, cavity.voxel_j, cavity.voxel_k
    assert nibabel.affines.apply_affine(nibabel.load("scans/a.nii.gz").affine, stored_index) == pytest.approx(
        position_mm, abs=3
    )


def test_nifti_files_contain_the_measured_voxels():
    run_measure("scans/b.nii.gz --masks masks --out out --nifti")
    assert {path.name for path in Path("out/b").iterdir()} == {f"{name}.nii.gz" for name in ("lungs", *FINDING_NAMES)}
    assert np.array_equal(nibabel.load("out/b/lungs.nii.gz").dataobj, nibabel.load("masks/b.nii.gz").dataobj)
    dense = np.asarray(nibabel.load("out/b/dense.nii.gz").dataobj) == 1
    assert dense.sum() * 0.08 == pytest.approx(read_measurements().loc["b", "total_dense_ml"], rel=0.05)
    assert np.median(nibabel.load("scans/b.nii.gz").get_fdata()[dense]) == pytest.approx(35, abs=5)


def test_a_mask_that_is_edited_in_place_is_used_and_kept():
    run_measure("scans --masks masks --out out --nifti")
    before = read_measurements()
    erase_left_lung("out/a/lungs.nii.gz")
    edited = Path("out/a/lungs.nii.gz").read_bytes()
    with pytest.raises(tbpipe.InputError, match=r"lungs\.nii\.gz would be replaced.* add --masks out"):
        run_measure("scans --out out --nifti")

    output = run_measure("scans/a.nii.gz --masks out --out out --nifti")
    assert Path("out/a/lungs.nii.gz").read_bytes() == edited
    assert not nibabel.load("out/a/cavity.nii.gz").get_fdata().any()
    row = read_table(Path("out/measurements.csv"), ["scan"]).rows[0]
    assert (row["scan"], row["left_volume_ml"], row["left_cavity_ml"]) == ("a", "", "")
    assert f"QC flag {row['qc_flags'].split(';')[0]}:\n  a: " in output
    assert "What to do: " in output
    assert read_measurements().loc["a", "right_volume_ml"] == pytest.approx(
        before.loc["a", "right_volume_ml"], rel=0.01
    )
    assert read_measurements().loc["b", "total_dense_ml"] == before.loc["b", "total_dense_ml"]
    assert "cavity" not in pd.read_csv("out/lesions.csv")["type"].tolist()

    assert "was edited but is not used" in run_measure("scans/a.nii.gz --out out")
    assert [path.read_bytes() for path in Path("out/a").iterdir()] == [edited]


def test_a_copy_of_an_output_directory_works_as_masks():
    shutil.move("scans/a.nii.gz", "scans/what?.nii.gz")
    run_measure("scans --out first --nifti")
    Path("first", CHECKSUMS_FILE).unlink()
    erase_left_lung(Path("first", get_directory_name("what?"), "lungs.nii.gz"))
    assert "No mask" not in run_measure("scans --masks first --out out")
    assert read_measurements()["left_volume_ml"].isna().to_dict() == {"b": False, "what?": True}


def test_a_rerun_removes_stale_files_but_not_its_masks():
    run_measure("scans --masks masks --out out --nifti")
    run_measure("scans/a.nii.gz --masks out --out out")
    assert [path.name for path in Path("out/a").iterdir()] == ["lungs.nii.gz"]
    Path("scans/b.nii.gz").write_bytes(b"corrupt")
    output = run_measure("missing.nii scans --masks masks --out out", exit_code=1)
    assert list_outputs() == ["a.html", "lesions.csv", "measurements.csv", "measurements.json"]
    assert list(read_measurements().index) == ["a"]
    assert output.count("Error: ") == 2
    assert "Measured 1 of 3 scans" in output


@pytest.mark.parametrize("output_directory", ["scans", "scans/out"])
def test_outputs_in_the_scan_directory_are_not_read_as_scans(output_directory):
    scan = tbpipe.read_scan("scans/b.nii.gz")
    Path("scans/b.nii.gz").unlink()
    write_series(Path("scans/b"), scan.hu, scan.affine)
    run_measure(f"scans --out {output_directory} --masks masks --nifti")
    for scans in ("scans", shlex.join(map(str, Path("scans").glob("[!.]*")))):
        assert "Measured 2 of 2" in run_measure(f"{scans} --out {output_directory} --masks {output_directory} --nifti")
    assert sorted(read_measurements(output_directory).index) == ["a", "b"]


def test_scans_named_like_outputs_are_measured():
    shutil.move("scans/a.nii.gz", "scans/cavity.nii.gz")
    shutil.move("scans/b.nii.gz", "scans/lungs_2.nii.gz")
    OutputDirectory(Path())
    assert "Measured 2 of 2" in run_measure("scans --out .")


def test_an_earlier_row_is_neither_lost_nor_duplicated():
    for name in "ab":
        Path("visits", name).mkdir(parents=True)
        shutil.copy(f"scans/{name}.nii.gz", f"visits/{name}/ct.nii.gz")
    run_measure("visits/a/ct.nii.gz --out out")
    with pytest.raises(tbpipe.InputError, match=r"holds 'ct' from .*visits/a/ct\.nii\.gz"):
        run_measure("visits/b/ct.nii.gz --out out")
    run_measure("visits --out out")
    assert list(read_measurements().index) == ["a", "b"]
    assert not Path("out/ct.html").exists()
    Path("out/measurements.json").unlink()
    with pytest.raises(tbpipe.InputError, match=r"holds other scans \('b'\), which would be lost"):
        run_measure("scans/a.nii.gz --out out")


def test_rows_of_two_versions_are_not_mixed(monkeypatch):
    run_measure("scans/a.nii.gz --masks masks --out out")
    monkeypatch.setattr("tbpipe.batch.store.version", lambda _: "99")
    with pytest.raises(tbpipe.InputError, match=rf"measurements of tbpipe {version('tbpipe')} for other scans"):
        run_measure("scans/b.nii.gz --masks masks --out out")
    run_measure("scans --masks masks --out out")
    assert list(read_measurements().index) == ["a", "b"]


@pytest.mark.parametrize("name", ["measurements.csv", "lesions.csv", "b.html", "b/dense.nii.gz", "b"])
def test_a_user_file_aborts_the_run_before_processing(name):
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_text("user content")
    with pytest.raises(tbpipe.InputError, match=f"{name} would be replaced"):
        run_measure("scans --out out --nifti")
    assert list_outputs() == [name]
    assert Path("out", name).read_text() == "user content"


def test_a_file_that_is_saved_during_the_run_is_kept():
    def save_mask(outcomes, scan_count):
        Path("out/a").mkdir(exist_ok=True)
        Path("out/a/lungs.nii.gz").write_text("user content")

    record = tbpipe.measure_scans("scans", "out", "masks", nifti=True, on_progress=save_mask)
    assert [outcome.scan for outcome in record.failures] == ["a"]
    assert Path("out/a/lungs.nii.gz").read_text() == "user content"
    assert list(read_measurements().index) == ["b"]


def test_scan_ids_are_escaped_and_keep_leading_zeros():
    for old_name, new_name in (("a", "=1+<b>"), ("b", "007")):
        shutil.move(f"scans/{old_name}.nii.gz", f"scans/{new_name}.nii.gz")
    record = tbpipe.measure_scans("scans", "out")
    assert [line.split(",")[0] for line in Path("out/measurements.csv").read_text().splitlines()] == [
        "scan",
        "007",
        "'=1+<b>",
    ]
    assert "\n'=1+<b>,cavity," in Path("out/lesions.csv").read_text()
    assert "CT report: =1+&lt;b&gt;" in Path("out", record.scans[1].report).read_text()


def test_reading_settings_apply():
    run_measure("scans/a.nii.gz --out out --reading orientation=RPS")
    assert pd.read_csv("out/lesions.csv").query("type == 'cavity'")["side"].tolist() == ["right"]
    with pytest.raises(tbpipe.InputError, match="Did you mean 'orientation'"):
        run_measure("scans --out out --reading orientaton=RPS")


def test_an_interrupted_rerun_keeps_the_earlier_rows(monkeypatch):
    def interrupt(outcomes, scan_count):
        if outcomes:
            raise KeyboardInterrupt

    run_measure("scans --masks masks --out out")
    erase_left_lung("masks/a.nii.gz")
    with pytest.raises(KeyboardInterrupt):
        tbpipe.measure_scans("scans", "out", "masks", on_progress=interrupt)
    assert read_measurements()["left_volume_ml"].isna().to_dict() == {"a": True, "b": False}


def test_an_unexpected_exception_does_not_abort_other_scans(monkeypatch):
    def render_report(measured, name, remarks):
        if name == "a":
            raise MemoryError("too large")
        return "page"

    monkeypatch.setattr(scan_outputs, "ct_report", render_report)
    assert "a.nii.gz: MemoryError: too large" in run_measure("scans --masks masks --out out", exit_code=1)
    assert list(read_measurements().index) == ["b"]


@pytest.mark.parametrize(
    ("arguments", "signal_number"),
    [
        ("measure scans --cores 2", signal.SIGINT),
        ("measure scans --cores 2", signal.SIGTERM),
        ("measure scans --cores 1", signal.SIGTERM),
        (f"predict {FORMAT_1_MODEL} scans --method metadata --cores 1", signal.SIGINT),
    ],
    ids=["workers-SIGINT", "workers-SIGTERM", "SIGTERM", "predict-SIGINT"],
)
def test_after_a_signal_the_tables_contain_the_finished_scans(arguments, signal_number):
    for index in range(40):
        shutil.copy("scans/a.nii.gz", f"scans/copy_{index}.nii.gz")
    with subprocess.Popen(
        [*COMMAND, *shlex.split(arguments), "--out", "out"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("[2/42]") for line in process.stdout)
        os.killpg(process.pid, signal_number)  # As a terminal and Slurm do, it also reaches the workers.
        output = process.stdout.read()
    scan_ids = sorted(read_measurements().index)
    assert process.returncode == 128 + signal_number
    assert 2 <= len(scan_ids) < 42
    assert f"Interrupted. Finished scans: {len(scan_ids)}." in output
    assert not any(word in output for word in ("Traceback", "Error", "leaked"))
    assert sorted(path.stem for path in Path("out").glob("*.html")) == scan_ids
    assert set(pd.read_csv("out/lesions.csv")["scan"]) >= set(scan_ids) - {"b"}
    if arguments.startswith("predict"):
        assert sorted(pd.read_csv("out/predictions.csv")["scan"]) == scan_ids


def test_workers_write_the_same_files_as_one_process():
    tbpipe.measure_scans("scans", "out", "masks", nifti=True, cores=2)
    tbpipe.measure_scans("scans", "serial", "masks", nifti=True)
    assert len(list_outputs()) == 19
    for name in list_outputs():
        assert Path("out", name).read_bytes() == Path("serial", name).read_bytes(), name


def test_a_tty_shows_a_progress_bar_and_no_slow_module_is_imported():
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=open('modules.txt', 'w'), flush=True));"
    )
    command = [*COMMAND[:2], code + COMMAND[2], "measure", "scans/a.nii.gz", "--out", "out", "--nifti"]
    controller, terminal = pty.openpty()
    output = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        with os.fdopen(controller, "rb", buffering=0) as stream, suppress(OSError):
            while chunk := stream.read(4096):
                output += chunk
    assert process.returncode == 0
    assert b"0/1" in output
    assert b"[1/1]" not in output
    modules = set(Path("modules.txt").read_text().split())
    assert "tbpipe.reporting.patient" in modules
    assert not modules & {"torch", "sklearn", "snakemake", "pandas", "matplotlib"}


def test_measure_and_predict_write_the_same_measurements():
    run_measure("scans --masks masks --out out")
    expected = {name: Path("out", name).read_text() for name in ("measurements.csv", "lesions.csv")}
    tbpipe.predict_scans(tbpipe.load_model(FORMAT_1_MODEL), "scans/b.nii.gz", "out", "masks", method="measurements")
    assert {name: Path("out", name).read_text() for name in expected} == expected
    assert [outcome["scan"] for outcome in json.loads(Path("out/predictions.json").read_text())["scans"]] == ["b"]
    with pytest.raises(tbpipe.InputError, match="holds predictions, whose CT reports would be replaced"):
        run_measure("scans --masks masks --out out")


@pytest.mark.parametrize(("method", "expected_ids"), [("metadata", ["a", "b"]), ("measurements", ["a"])])
def test_an_interrupted_predict_keeps_only_rows_of_the_same_method(method, expected_ids):
    def interrupt(outcomes, scan_count):
        if outcomes:
            raise KeyboardInterrupt

    model = tbpipe.load_model(FORMAT_1_MODEL)
    tbpipe.predict_scans(model, "scans", "out", "masks", method="metadata")
    with pytest.raises(KeyboardInterrupt):
        tbpipe.predict_scans(model, "scans", "out", "masks", method=method, on_progress=interrupt)
    assert pd.read_csv("out/predictions.csv")["scan"].tolist() == expected_ids
    assert sorted(path.stem for path in Path("out").glob("*.html")) == expected_ids


def test_heat_maps_match_the_scan_geometry_and_stale_ones_are_removed():
    model = tbpipe.load_model(FORMAT_1_MODEL)
    tbpipe.predict_scans(model, "scans/b.nii.gz", "out", "masks", method="attention", nifti=True)
    assert len(list(Path("out/b").glob("heatmap_*"))) == len(model.manifest.get_columns("attention"))
    assert Path("out/b/heatmap_extras.one.nii.gz").is_file()
    for side, sign in (("right", 1), ("left", -1)):
        heatmap = sitk.ReadImage(f"out/b/heatmap_{side}_affected.nii.gz")
        assert heatmap.IsSameImageGeometryAs(sitk.ReadImage("scans/b.nii.gz"))
        values = sitk.GetArrayFromImage(heatmap).T
        assert (values.min(), values.max()) == pytest.approx((0, 1))
        peak_index = [int(index) for index in np.unravel_index(values.argmax(), values.shape)]
        assert -sign * heatmap.TransformIndexToPhysicalPoint(peak_index)[0] > 0  # ITK's x grows to the left.
    record = tbpipe.predict_scans(model, "scans/b.nii.gz", "out", "masks", method="metadata", nifti=True)
    assert not list(Path("out/b").glob("heatmap_*"))
    assert record.scans[0].warnings[-1].startswith("No heat map was written")


def test_version_option():
    assert CliRunner().invoke(app, ["--version"]).output == f"tbpipe {version('tbpipe')}\n"


def test_every_export_resolves():
    assert {"Examination", "Lesion", "QcFlag", "Model", "Prediction", "measure_scans"} <= set(dir(tbpipe))
    assert [getattr(tbpipe, name).__name__ for name in tbpipe.__all__] == tbpipe.__all__
