"""A change reruns exactly the jobs that it affects, and the outcome equals a run from scratch."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import nibabel
import pandas as pd
import pytest

from tbpipe.datasets.demo import make_demo_rows, write_phantom
from tbpipe.methods.registry import DEFAULT_METHODS
from tbpipe.study.shipped import SHIPPED
from tests.studies import (
    LOCAL_OPTIONS,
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
from tests.workflow.runs import assert_same_results, get_small_study

COMPARISON = "(leaderboard|report|model): .*"
ENSEMBLE = (".*: method ensemble", COMPARISON)
LUNGNET = (".*: method (lungnet|lstm)(, .*)?", *ENSEMBLE)
SUPERVISED = ("sweep: .*", ".*: method .*", COMPARISON)
TEST_SET = (".*test(-0)?", "(apply_method|check|measurement_table|predictions|submission): .*", COMPARISON)


@pytest.fixture
def study(finished_study, tmp_path):
    return copy_study(finished_study, tmp_path / "moved")


@pytest.fixture
def package(tmp_path):
    """A copy of the package, to edit and to put on PYTHONPATH."""
    for name in ("lib", "workflow", "config"):
        shutil.copytree(SHIPPED / name, tmp_path / "checkout" / name)
    return tmp_path / "checkout/lib"


@pytest.fixture(scope="module")
def match_jobs(finished_study, build_once):
    """Returns the names of the finished study's jobs that match any of some regular expressions."""

    def build(directory):
        names = [job.name for job in list_pending_jobs(copy_study(finished_study, directory), "--forceall")]
        (directory / "names.json").write_text(json.dumps(names))

    names = json.loads((build_once("job_names", build) / "names.json").read_text())

    def match(*patterns):
        matches = [{name for name in names if re.fullmatch(pattern, name)} for pattern in patterns]
        assert all(matches), f"one of {patterns} matches no job"
        return set().union(*matches)

    return match


def find_pending(study, *arguments, **environment):
    return {job.name for job in list_pending_jobs(study, *arguments, **environment)}


def replace_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def update_method(study, name, **settings):
    with edit_config(study) as config:
        methods = config.setdefault("methods", dict(DEFAULT_METHODS))
        methods[name] = (methods[name] or {}) | settings


def remove_method(study, name):
    with edit_config(study) as config:
        del config.setdefault("methods", dict(DEFAULT_METHODS))[name]


def flip_label(study):
    with edit_sheet(study) as sheet:
        sheet.loc[0, "caverns"] = str(1 - int(sheet.caverns[0]))


def add_test_scan(study):
    with edit_sheet(study) as sheet:
        sheet.loc[len(sheet)] = make_demo_rows(0, 31)[30] | {"fold": ""}


def copy_without_times(study, directory):
    """Copy as `cp -r` may: each file with a new time, and every input newer than what was made from it."""
    shutil.copytree(study, directory, copy_function=shutil.copyfile)
    files = [path.relative_to(study) for path in study.rglob("*") if path.is_file()]
    start = time.time() - 100
    for index, file in enumerate(sorted(files, key=lambda file: -(study / file).stat().st_mtime)):
        os.utime(directory / file, (start + index / 100,) * 2)
    return directory


def read_file_states(directory):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in directory.rglob("*")}


def test_a_moved_study_with_other_comments_messages_and_resources_reruns_nothing(study, package):
    replace_text(package / "tbpipe/networks/training.py", '"""The one training loop.', '# A comment.\n"""Other words.')
    replace_text(package / "tbpipe/networks/training.py", "Lower the learning rate.", "Reduce it.")
    replace_text(study / "config/config.yaml", "targets:", "# A comment.\ntargets:")
    # No scan of this study is DICOM, and none of its methods is `sklearn`.
    for module in ("io/dicom.py", "io/dicom_stack.py", "methods/sklearn/classifiers.py"):
        replace_text(package / "tbpipe" / module, "\ndef ", "\nEDITED = True\n\n\ndef ")
    options = "--set-threads", "fit_folds=3", "--set-resources", "lungs:mem_mb=9000"
    assert find_pending(study, *options, PYTHONPATH=str(package)) == set()


def test_a_sweep_setting_reruns_that_sweep_and_no_network(study, match_jobs):
    update_method(study, "measurements", sweep={"draws": 3})
    assert find_pending(study) == match_jobs("sweep: features measurements", ".*: method measurements", *ENSEMBLE)


def test_new_weights_of_the_chest_network_rerun_the_measurements_and_the_patches(study, package, match_jobs):
    with (package / "tbpipe/imaging/chest_network.onnx").open("ab") as file:
        file.write(b"\0")
    expected = match_jobs(".*(measurements|patch_view|method extent).*", "measurement_table: .*", *ENSEMBLE)
    assert find_pending(study, PYTHONPATH=str(package)) == expected


def test_lungnets_code_reruns_lungnet_and_what_follows(study, package, match_jobs):
    replace_text(package / "tbpipe/methods/lungnet/network.py", "\nclass ", "\nEDITED = True\n\n\nclass ")
    assert find_pending(study, PYTHONPATH=str(package)) == match_jobs(*LUNGNET)


@pytest.mark.parametrize(
    ("module", "expected_jobs"),
    [("reporting/calibration.py", "report: .*"), ("methods/importance.py", "(importance|report): .*")],
)
def test_the_reports_code_reruns_no_training(study, package, match_jobs, module, expected_jobs):
    replace_text(package / "tbpipe" / module, "\ndef ", "\nEDITED = True\n\n\ndef ")
    assert find_pending(study, PYTHONPATH=str(package)) == match_jobs(expected_jobs)


def test_lungnets_settings_rerun_lungnet_even_without_snakemakes_metadata(study, match_jobs):
    shutil.rmtree(study / ".snakemake")
    update_method(study, "lungnet", dropout=0.3)
    assert find_pending(study) == match_jobs(*LUNGNET)


def test_the_scan_score_retrains_no_network(study, match_jobs):
    update_method(study, "lungnet", scan_score="max")
    pending = find_pending(study)
    assert pending >= match_jobs("(pool|predictions): method lungnet.*")
    assert not pending & match_jobs("(fit_folds|fit_final|apply_network): .*")


def test_a_corrected_label_survives_a_dry_run_and_a_copy_without_times(study, tmp_path, match_jobs):
    flip_label(study)
    states = read_file_states(study / "results")
    assert find_pending(study) == match_jobs(*SUPERVISED)
    assert read_file_states(study / "results") == states
    assert find_pending(copy_without_times(study, tmp_path / "copy")) >= match_jobs(*SUPERVISED)


def test_a_copy_without_times_reruns_only_what_changed(build_once, tmp_path):
    study = copy_without_times(get_small_study(build_once), tmp_path / "copy")
    assert find_pending(study) == set()
    update_method(study, "lungnet", dropout=0.3)
    trained = {name for name in find_pending(study) if name.startswith(("fit", "views", "sweep"))}
    assert trained == {"fit_folds: method lungnet", "fit_final: method lungnet", "fit_method: method ensemble"}


def test_a_change_reruns_a_single_target_whose_time_is_in_the_future(study):
    shutil.rmtree(study / ".snakemake")
    for path in study.glob("results/**/*"):
        os.utime(path, (time.time() + 3600,) * 2)
    update_method(study, "metadata", selection={"most": 1})
    assert "predictions: method metadata" in find_pending(study, "results/predictions/metadata.csv")


def test_switching_gpu_reruns_every_job_that_runs_a_network(study, match_jobs):
    with edit_config(study) as config:
        config["gpu"] = True
    pending = find_pending(study)
    assert pending >= match_jobs("(autoencoder_.*|encode|frozen_features|fit_folds|fit_final|apply_network): .*")
    assert not pending & match_jobs("(lungs|views|features): .*", "fit_method: method (metadata|measurements)")


@pytest.mark.parametrize(
    ("library", "affected", "unaffected"),
    [
        ("torch", "(autoencoder_joint|frozen_features|fit_folds|fit_final): .*", "(views|features): .*"),
        ("timm", "(fetch_backbone|frozen_features): .*", "fit_folds: method (lungnet|projections)"),
        ("scikit-learn", "sweep: .*|fit_method: method semantic", "(fit_folds|fit_final|encode): .*"),
        ("scipy", "features: .*", "feature_tables: .*"),
    ],
)
def test_an_upgraded_library_reruns_the_jobs_that_use_it(study, tmp_path, match_jobs, library, affected, unaffected):
    pending = find_pending(study, PYTHONPATH=fake_upgrade(library, tmp_path))
    assert pending >= match_jobs(affected)
    assert not pending & match_jobs(unaffected)


def fake_upgrade(library, directory):
    """Return a PYTHONPATH on which `library` has another version."""
    metadata = directory / "site" / f"{library.replace('-', '_')}-99.0.dist-info/METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text(f"Metadata-Version: 2.1\nName: {library}\nVersion: 99.0\n")
    return os.pathsep.join(filter(None, [str(directory / "site"), os.environ.get("PYTHONPATH")]))


def test_a_file_that_is_deleted_from_an_output_directory_is_restored(study, match_jobs):
    (study / "results/model/methods/lungnet/network.safetensors").unlink()
    (study / "results/submission/lstm/SVR.txt").unlink()
    next((study / "results/report").glob("*.svg")).unlink()
    assert find_pending(study) == match_jobs("(model|report): .*", "submission: method lstm")
    next(study.glob("results/work/methods/lungnet/folds/0/*.npy")).unlink()
    assert "fit_folds: method lungnet" in find_pending(study)


def test_a_new_test_scan_trains_nothing_and_hides_no_other_change(study, match_jobs):
    add_test_scan(study)
    assert find_pending(study) == match_jobs(*TEST_SET)
    update_method(study, "lungnet", dropout=0.3)
    assert find_pending(study) == match_jobs(*TEST_SET, *LUNGNET)


def test_a_removed_method_reruns_only_the_ensemble(study, match_jobs):
    remove_method(study, "attention")
    assert find_pending(study) == match_jobs(*ENSEMBLE)


def test_scans_count_by_their_content_and_not_by_their_size_or_time(tmp_path):
    study = make_study(tmp_path / "study", 6, 2, methods={"metadata": None})
    paths = [tmp_path / "a {b}.nii", tmp_path / "c.nii", tmp_path / "d.nrrd"]
    with edit_sheet(study) as sheet:
        for row, path in zip((6, 7, 0), paths, strict=True):
            write_phantom(row, tmp_path / "scan.nii.gz", tmp_path / f"{row}.nii.gz")
            if path.suffix == ".nii":
                nibabel.save(nibabel.load(tmp_path / "scan.nii.gz"), path)
            else:
                convert_with_itk(tmp_path / "scan.nii.gz", path)
            os.utime(path, (1e9, 1e9))
            sheet.loc[row, ["image", "mask"]] = str(path), str(tmp_path / f"{row}.nii.gz")
    assert paths[0].stat().st_size == paths[1].stat().st_size
    time.sleep(2)  # so that the files' digests are cached
    target = "results/folds.csv"
    run_snakemake(study, target, *LOCAL_OPTIONS)
    paths[2].touch()
    assert find_pending(study, target) == set()
    upgraded = find_pending(study, target, PYTHONPATH=fake_upgrade("simpleitk", tmp_path))
    assert upgraded == {"lungs: shard train-0", "check: all scans"}

    first, second = (path.read_bytes() for path in paths[:2])
    for path, content in zip(paths, (second, first), strict=False):
        path.write_bytes(content)
        os.utime(path, (1e9, 1e9))
    assert find_pending(study, target) == {"lungs: shard test-0", "check: all scans"}

    paths[1].unlink()
    process = run_snakemake(study, "--dry-run", check=False)
    assert process.returncode and str(paths[1]) in process.stdout


def convert_with_itk(source, destination):
    import SimpleITK

    SimpleITK.WriteImage(SimpleITK.ReadImage(source), destination)


def find_mentions(study, word):
    """Return the files that users read and that have `word` in their name or content."""
    results = study / "results"
    files = (f for f in results.rglob("*") if f.relative_to(results).parts[0] not in ("work", "logs", "benchmarks"))
    return [
        f for f in files if word in str(f.relative_to(results)) or (f.is_file() and word.encode() in f.read_bytes())
    ]


@pytest.mark.parametrize("size", ["small", pytest.param("all methods", marks=pytest.mark.slow)])
def test_a_sequence_of_changes_ends_like_a_run_from_scratch(size, build_once, request, tmp_path):
    start = get_small_study(build_once) if size == "small" else request.getfixturevalue("finished_study")
    study = copy_study(start, tmp_path / "study")
    with edit_config(study) as config:
        spare_method = {"kind": "sweep", "features": ["measurements"], "selection": {"most": 1}}
        config["methods"] = config.get("methods", DEFAULT_METHODS) | {"spare_method": spare_method}
    run_snakemake(study, "results/predictions/spare_method.csv", *LOCAL_OPTIONS)
    assert find_mentions(study, "phantom_002") and find_mentions(study, "spare_method")

    remove_method(study, "spare_method")
    rows = (study / SHEET).read_text().splitlines(keepends=True)
    (study / SHEET).write_text("".join(row for row in rows if not row.startswith("phantom_002,")))
    add_test_scan(study)
    flip_label(study)
    update_method(study, "lungnet", dropout=0.3)
    shutil.rmtree(study / ".snakemake")
    run_snakemake(study, *LOCAL_OPTIONS)
    assert find_mentions(study, "phantom_002") == find_mentions(study, "spare_method") == []
    assert find_pending(study) == set()

    fresh = shutil.copytree(study, tmp_path / "fresh", ignore=shutil.ignore_patterns("results", ".snakemake"))
    run_in_process(fresh)
    assert_same_results(study, fresh)


def test_another_study_reuses_a_trained_autoencoder(finished_study, tmp_path):
    (trained,) = (finished_study / "results/model/autoencoders").iterdir()
    trained = shutil.copytree(trained, tmp_path / "trained")
    study = make_study(tmp_path / "other", methods={"autoencoder": {"autoencoder": {"trained": str(trained)}}})
    target = "results/predictions/autoencoder.csv"
    assert not [job for job in run_in_process(study, target) if job.rule.startswith("autoencoder")]
    pd.testing.assert_frame_equal(
        read_predictions(study)["autoencoder"], read_predictions(finished_study)["autoencoder"]
    )

    shutil.copyfile(trained / "left.safetensors", trained / "right.safetensors")
    assert {"encode: shard train-0", "fit_method: method autoencoder"} <= find_pending(study, target)


def test_the_demo_study_of_the_first_release_is_valid_with_its_own_snakefile_and_profile(tmp_path):
    study = copy_study(Path(__file__).parents[1] / "fixtures/format-1-study", tmp_path / "study")
    jobs = list_pending_jobs(study, "--profile", "slurm", "--configfile", "config/papers.yaml")
    assert [job.rule for job in jobs].count("predictions") == 11 + 9
