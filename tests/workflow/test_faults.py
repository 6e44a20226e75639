"""Kills, a full disk and failing jobs: the terminal says why, and the next run ends with the right results."""

import logging
import re
import select
import shutil
import subprocess
import sys

import pytest

from tbpipe.stages.conda import RUN_VARIABLE
from tbpipe.workflow.messages import format_failures
from tests.studies import (
    LOCAL_OPTIONS,
    copy_study,
    edit_config,
    edit_sheet,
    list_pending_jobs,
    run_in_process,
    run_snakemake,
)
from tests.workflow.runs import (
    assert_same_results,
    get_small_study,
    make_small_study,
    run_command,
    start_snakemake,
    wait_until,
)

LUNGNET = "results/work/methods/lungnet"
CHECKPOINTS = "results/work/checkpoints/*/without-*.pt"


@pytest.fixture
def reference(build_once):
    return get_small_study(build_once)


@pytest.fixture
def untrained(reference, tmp_path):
    """The small study, with all of LungNet's fits to do."""
    study = copy_study(reference, tmp_path / "study")
    shutil.rmtree(study / LUNGNET)
    return study


def kill_when(study, condition, *targets):
    """Kill Snakemake and its jobs as soon as `condition()` holds, and release the lock that this leaves."""
    with start_snakemake(study, *targets, *LOCAL_OPTIONS, "--rerun-incomplete") as process:
        wait_until(condition, process)
    run_snakemake(study, "--unlock")


def get_last_lines(process):
    """Return what is on the screen when Snakemake has failed."""
    assert process.returncode
    return "\n".join(process.stdout.splitlines()[-15:])


def test_a_killed_training_resumes_but_not_under_other_settings(untrained, reference, tmp_path, caplog):
    fits = f"{LUNGNET}/folds/0"
    kill_when(untrained, lambda: any(untrained.glob(CHECKPOINTS)), fits)
    assert not (untrained / fits).exists()
    changed = copy_study(untrained, tmp_path / "changed")

    run_snakemake(untrained, fits, *LOCAL_OPTIONS, "--rerun-incomplete")
    assert "resuming after epoch" in (untrained / "results/logs/fit_folds/lungnet/0.log").read_text()
    files = list((reference / fits).glob("without*"))
    assert len(files) == 12
    assert all((untrained / fits / file.name).read_bytes() == file.read_bytes() for file in files)
    assert not [*untrained.glob(CHECKPOINTS), *untrained.glob("results/**/.[0-9]*")]

    with edit_config(changed) as config:
        config["methods"]["lungnet"]["training"] = {"steps": 40, "learning_rate": 0.01}
    with caplog.at_level(logging.INFO, "tbpipe"):
        run_in_process(changed, fits, "--rerun-incomplete")
    assert "without-0: " in caplog.text and "resuming" not in caplog.text


@pytest.mark.slow
def test_nine_kills_change_nothing(reference, tmp_path):
    study = make_small_study(tmp_path)
    # Each run gets a little further. A log appears when its job starts, so these kills hit running jobs.
    patterns = [
        "results/logs/phantom/*",
        "results/logs/lungs/*",
        "results/work/checked.txt",
        CHECKPOINTS,
        f"{LUNGNET}/cv",
        "results/logs/fit_method/ensemble.log",
        "results/predictions/ensemble.csv",
        "results/logs/leaderboard.log",
        "results/logs/model.log",
    ]
    for pattern in patterns:
        kill_when(study, lambda: any(study.glob(pattern)))  # noqa: B023
        assert list_pending_jobs(study, "--rerun-incomplete"), f"the kill at {pattern} came too late"
    run_snakemake(study, *LOCAL_OPTIONS, "--rerun-incomplete")
    assert_same_results(study, reference)
    assert list_pending_jobs(study) == []


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    run_command("umount", disk)


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_the_next_one_is_right(reference, small_disk):
    study = make_small_study(small_disk / "study")
    needed = sum(file.stat().st_size for file in (reference / "results").rglob("*"))
    filler = small_disk / "filler"
    filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - needed * 3 // 4))
    process = run_snakemake(study, *LOCAL_OPTIONS, check=False)
    assert process.returncode and "No space left on device" in process.stdout
    assert any(study.glob("results/work/lungs/*")), "the disk should fill in the middle of the run"
    filler.unlink()
    run_snakemake(study, "--unlock")
    run_snakemake(study, *LOCAL_OPTIONS, "--rerun-incomplete")
    assert_same_results(study, reference)


def test_the_terminal_ends_with_every_invalid_scan_of_a_shard(reference, tmp_path):
    study = copy_study(reference, tmp_path / "study")
    (study / "cut.nii.gz").write_bytes((study / "results/phantoms/3.nii.gz").read_bytes()[:20_000])
    (study / "empty.nii.gz").touch()
    with edit_sheet(study) as sheet:
        sheet.loc[[1, 3], ["image", "mask"]] = [["empty.nii.gz", ""], ["cut.nii.gz", ""]]
    process = run_snakemake(study, *LOCAL_OPTIONS, "results/folds.csv", check=False)
    expected = (
        r"lungs \(shard train-0\): 2 scans .*\nScan 'phantom_001': empty.nii.gz.*\nScan 'phantom_003': cut.nii.gz"
    )
    assert re.search(expected, get_last_lines(process))
    assert "Traceback" not in process.stdout


def test_a_loss_of_nan_fails_and_names_the_method(untrained):
    with edit_config(untrained) as config:
        config["methods"]["lungnet"]["training"]["learning_rate"] = 1e30
    process = run_snakemake(untrained, f"{LUNGNET}/final", *LOCAL_OPTIONS, check=False)
    assert "(method lungnet): The loss became NaN" in get_last_lines(process)
    assert not (untrained / LUNGNET / "fitted").exists()


def test_a_killed_job_is_named_with_its_limits_and_jobs_of_other_runs_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(RUN_VARIABLE, "this")
    (tmp_path / "results/logs").mkdir(parents=True)
    header = "10:00:00 Job `fit_folds` ({}) started with mem_mb=2700, runtime=52\n10:00:00 run {}, host a, python\n"
    logs = {"killed": header.format("killed", "this"), "earlier": header.format("earlier", "other"), "queued": ""}
    logs["finished"] = header.format("finished", "this") + "10:00:01 finished\n"
    for name, text in logs.items():
        (tmp_path / f"results/logs/{name}.log").write_text(text)
    assert format_failures().split() == [
        "Job",
        "`fit_folds`",
        "(killed)",
        "ended",
        "without",
        "an",
        "error",
        "in",
        "its",
        "log.",
        "It",
        "may",
        "have",
        "exceeded",
        "mem_mb=2700",
        "or",
        "runtime=52,",
        "or",
        "the",
        "disk",
        "may",
        "be",
        "full.",
        "log:",
        "results/logs/killed.log",
    ]


def test_settings_that_change_during_a_job_are_left_for_the_next_run(untrained):
    target = f"{LUNGNET}/final"
    with start_snakemake(untrained, target, *LOCAL_OPTIONS) as process:
        wait_until(lambda: "fit_final:" in (untrained / "terminal.txt").read_text(), process)
        with edit_config(untrained) as config:
            config["seed"] = 1
        run_snakemake(untrained, target, "--dry-run", "--rerun-incomplete")
        assert process.wait() == 0
    assert [job.rule for job in list_pending_jobs(untrained, target)] == ["fit_final"]


def test_a_gpu_job_fails_clearly_without_a_gpu(untrained):
    with edit_config(untrained) as config:
        config["gpu"] = True
    process = run_snakemake(untrained, f"{LUNGNET}/final", *LOCAL_OPTIONS, check=False, CUDA_VISIBLE_DEVICES="")
    assert "(method lungnet): This job is meant for a GPU, but torch finds none" in get_last_lines(process)


def test_each_job_locks_its_own_gpu_and_waits_until_one_is_free(tmp_path):
    script = "import pathlib, tbpipe.allocation as a; print(a.acquire_gpu(2, pathlib.Path()), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    jobs = []
    for expected in ("0\n", "1\n", None):
        jobs.append(subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes))
        assert expected is None or jobs[-1].stdout.readline() == expected
    assert select.select([jobs[2].stdout], [], [], 1.5)[0] == []
    jobs[1].kill()
    assert jobs[2].stdout.readline() == "1\n"
    for job in jobs:
        job.communicate("\n" if job is not jobs[1] else None)


def test_libraries_keep_to_a_jobs_threads(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"):
        monkeypatch.setenv(name, "2")
    script = """
from tbpipe.allocation import limit_threads
limit_threads(1)
import SimpleITK, scipy.linalg, threadpoolctl, torch
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print({torch.get_num_threads(), SimpleITK.ProcessObject.GetGlobalDefaultNumberOfThreads(), *pools})
"""
    assert run_command(sys.executable, "-c", script).strip() == "{1}"
