"""The how-tos docs/custom-methods.md and docs/custom-masks.md, run as they are written."""

import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

import tbpipe
from tbpipe.datasets.demo import write_phantom
from tests.documentation import read_code_blocks
from tests.studies import (
    LOCAL_OPTIONS,
    SHEET,
    copy_study,
    edit_config,
    edit_sheet,
    list_pending_jobs,
    make_study,
    read_predictions,
    run_snakemake,
)
from tests.workflow.runs import run_command

PAGE = "custom-methods.md"
METHODS = ("embeddings", "logistic", "resnet3d", "centroid")
TARGETS = {"caverns": {"column": "caverns"}, "pleurisy": {"column": "pleurisy"}}
TABLE_RULE = """
rule embeddings:
    input: "raw.csv"
    output: "features/embeddings.csv"
    shell: "cp {input} {output}"
"""
TRACKED_SOURCE = """
from pathlib import Path
import tbpipe

class Tracked(tbpipe.Method):
    weights: Path = Path("weights.txt")
    slices: int = 10
    def get_inputs(self): return {"metadata": tbpipe.Metadata()}
    def fit(self, X, y, context): self.row_ = y.binary.mean(0)
    def predict_proba(self, X): return [self.row_] * X.scan_count
    def save(self, directory): (directory / "slices.txt").write_text(str(self.slices))
    def load(self, directory, context): pass
"""


@pytest.fixture(scope="module")
def custom_study(build_once):
    def build(directory):
        additions = yaml.safe_load(read_code_blocks(PAGE, "yaml")[0])
        additions["methods"]["ensemble"] = {"combine": "mean"}
        study = make_study(directory, 9, 1, targets=TARGETS, **additions)
        with edit_config(study) as config:
            config["shared"] |= {"crops": {"size": 16}, "training": {"steps": 1, "scans_per_step": 2}}
        for source in read_code_blocks(PAGE, "python"):
            (study / source.partition("\n")[0].removeprefix("# ")).write_text(source)
        sheet = pd.read_csv(study / SHEET)
        embeddings = pd.DataFrame(np.random.default_rng(0).normal(size=(len(sheet), 4))).add_prefix("e")
        embeddings.add(6 * sheet.caverns, axis=0).assign(scan=sheet.scan).to_csv(study / "raw.csv")
        with (study / "Snakefile").open("a") as snakefile:
            snakefile.write(TABLE_RULE)
        run_snakemake(study, *LOCAL_OPTIONS)

    return build_once("custom", build)


@pytest.fixture
def study(custom_study, tmp_path):
    return copy_study(custom_study, tmp_path / "study")


@pytest.fixture
def new_scan(custom_study, tmp_path):
    """A colleague's directory with the model, the study's test scan and its features, but none of the study's code."""
    directory = tmp_path / "colleague"
    shutil.copytree(custom_study / "results/model", directory / "results/model")
    for name, suffix in (("new_scans", ""), ("masks", "_mask")):
        (directory / name).mkdir()
        shutil.copy(custom_study / f"results/phantoms/9{suffix}.nii.gz", directory / name / "phantom_009.nii.gz")
    shutil.copy(custom_study / "raw.csv", directory / "new_embeddings.csv")
    return directory


def find_fitted_methods(study):
    return {job.name.rpartition(" ")[2] for job in list_pending_jobs(study) if job.rule.startswith("fit")}


def test_each_method_has_a_leaderboard_row_and_joins_the_ensemble(custom_study):
    board = pd.read_csv(custom_study / "results/leaderboard.csv").query("set == 'cv' and target == 'caverns'")
    assert set(board.method) == {*METHODS, "ensemble"}
    assert board.set_index("method").auc["logistic"] > 0.9
    tables = {name: table[list(TARGETS)] for name, table in read_predictions(custom_study).items()}
    pd.testing.assert_frame_equal(tables["ensemble"], sum(tables[name] for name in METHODS) / 4, atol=1e-6)
    assert list_pending_jobs(custom_study) == []


def test_an_edit_of_the_users_code_or_table_reruns_only_the_methods_that_use_it(study):
    source = study / "my_models.py"
    source.write_text(source.read_text().replace("kernel_size=5", "kernel_size=3") + "# A comment.\n")
    (study / "my_methods.py").write_text((study / "my_methods.py").read_text() + "# A comment.\n")
    assert find_fitted_methods(study) == {"resnet3d", "ensemble"}
    source = study / "my_methods.py"
    source.write_text(source.read_text().replace("/ self.temperature", "* self.temperature"))
    assert find_fitted_methods(study) == {"resnet3d", "centroid", "ensemble"}
    table = study / "features/embeddings.csv"
    times = table.stat().st_atime, table.stat().st_mtime
    table.write_text(table.read_text().replace("0.1", "0.2"))
    os.utime(table, times)
    assert find_fitted_methods(study) == {*METHODS, "ensemble"}


def test_a_users_class_keeps_its_defaults_and_its_files_are_tracked(tmp_path):
    study = make_study(tmp_path, 3, 0, shared={}, methods={"own": {"kind": "tracked_method:Tracked"}})
    (study / "weights.txt").write_text("1")
    (study / "tracked_method.py").write_text(TRACKED_SOURCE)
    target = "results/work/methods/own/final"
    run_snakemake(study, target, *LOCAL_OPTIONS)
    assert (study / target / "fit/slices.txt").read_text() == "10"
    assert list_pending_jobs(study, target) == []
    (study / "weights.txt").write_text("2")
    assert [job.rule for job in list_pending_jobs(study, target)] == ["fit_method"]


def test_exported_methods_predict_without_the_users_code_and_the_others_ask_for_it(custom_study, new_scan):
    model = tbpipe.load_model(new_scan / "results/model")
    row = pd.read_csv(custom_study / SHEET).iloc[-1]
    features = {"embeddings": pd.read_csv(new_scan / "new_embeddings.csv").iloc[-1].to_dict()}
    paths = new_scan / "new_scans/phantom_009.nii.gz", new_scan / "masks/phantom_009.nii.gz"
    for method in ("embeddings", "logistic", "resnet3d"):
        expected = read_predictions(custom_study)[method].iloc[-1][list(TARGETS)].to_dict()
        assert model.predict(*paths, row, method, features=features).probabilities == pytest.approx(expected, abs=1e-5)
    with pytest.raises(tbpipe.InputError, match="pass --module my_methods"):
        model.predict(*paths, features=features)
    with pytest.raises(tbpipe.InputError, match="Pass --features embeddings=TABLE"):
        tbpipe.predict_scans(model, paths[0], new_scan / "out", method="logistic")
    files = [path for path in (new_scan / "results/model").rglob("*") if path.is_file()]
    assert not [path for path in files if b"my_models.py" in path.read_bytes() or b"site-packages" in path.read_bytes()]


def test_the_documented_command_predicts_with_all_methods(custom_study, new_scan):
    shutil.copy(custom_study / "my_methods.py", new_scan)
    _, *arguments = shlex.split(read_code_blocks(PAGE, "sh")[0])
    program = shutil.which("tbpipe", path=os.path.dirname(sys.executable))  # noqa: PTH120
    run_command(program, *arguments, "--masks", "masks", "--metadata", custom_study / SHEET, cwd=new_scan)
    actual = pd.read_csv(new_scan / "predictions/predictions.csv", index_col="scan")
    expected = read_predictions(custom_study)["ensemble"].query("set == 'test'")[list(TARGETS)]
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


def test_the_documented_method_passes_the_leakage_check(custom_study):
    process = subprocess.run([sys.executable, "-B", "check.py"], cwd=custom_study, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("program", ["lungmask", "TotalSegmentator"])
def test_a_users_rule_makes_the_masks_with_an_outside_command(program, tmp_path):
    study = make_study(tmp_path / "study", 3, 0, targets=TARGETS, methods={"metadata": None})
    with edit_sheet(study) as sheet:
        for number in sheet.index:
            write_phantom(number, tmp_path / f"{number}.nii.gz", tmp_path / f"{number}.nii.gz.mask.nii.gz")
        sheet["image"] = [str(tmp_path / f"{number}.nii.gz") for number in sheet.index]
        sheet["mask"] = "masks/" + sheet.scan + ".nii.gz"
    stand_in = tmp_path / "bin" / program
    stand_in.parent.mkdir()
    stand_in.write_text('#!/bin/sh\n[ "$1" = -i ] && set -- "$2" "$4"\ncp "$1.mask.nii.gz" "$2"\n')
    stand_in.chmod(0o755)
    (rule,) = [block for block in read_code_blocks("custom-masks.md", "python") if f'"{program} ' in block]
    snakefile = study / "Snakefile"
    snakefile.write_text(f"{snakefile.read_text()}\n\n{rule}")
    target = "results/folds.csv"
    run_snakemake(study, target, *LOCAL_OPTIONS, PATH=f"{stand_in.parent}:{os.environ['PATH']}")
    assert len(list(study.glob("masks/*"))) == 3
    assert list_pending_jobs(study, target) == []

    snakefile.write_text(snakefile.read_text().replace(f'"{program} ', f'"false | {program} '))
    assert {job.rule for job in list_pending_jobs(study, target)} == {"lungs", "check"}
    # Bash's strict mode makes the failing start of that pipe an error.
    assert run_snakemake(
        study, target, *LOCAL_OPTIONS, check=False, PATH=f"{stand_in.parent}:{os.environ['PATH']}"
    ).returncode
