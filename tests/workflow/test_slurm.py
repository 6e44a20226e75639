"""The profile. Tests that submit jobs use the wheel, and the Slurm that `make test-slurm` starts for them."""

import os
import re
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from tbpipe.methods.registry import DEFAULT_METHODS
from tbpipe.study.shipped import SHIPPED
from tests.studies import (
    copy_study,
    edit_config,
    edit_sheet,
    make_study,
    read_predictions,
    run_in_process,
    run_snakemake,
)
from tests.workflow.runs import (
    assert_same_results,
    init_study,
    install_package,
    make_small_study,
    run_command,
    start_snakemake,
    wait_until,
)

needs_slurm = pytest.mark.skipif("TBPIPE_TEST_SLURM" not in os.environ, reason="run by `make test-slurm`")

FORMAT_1_STUDY = Path(__file__).parents[1] / "fixtures/format-1-study"
ON_SLURM = ("--profile", "slurm", "--max-threads", "1", "--slurm-init-seconds-before-status-checks", "2")
GPU_RULES = {"autoencoder_joint", "autoencoder_side", "autoencoder_final", "encode"}
GPU_RULES |= {"frozen_features", "fit_folds", "fit_final", "apply_network"}


def set_partitions(study):
    """As a user does: by filling in two lines of the profile."""
    profile = study / "slurm/config.yaml"
    text = profile.read_text().replace("# slurm_partition: cpu", "slurm_partition: compute")
    profile.write_text(text.replace("# gpu_partition: gpu", "gpu_partition: accelerated"))
    return study


def read_slurm_jobs(study):
    """What Slurm knows of the study's jobs."""
    lines = run_command("scontrol", "show", "job", "--oneliner").splitlines()
    jobs = pd.DataFrame(dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines)
    jobs = jobs[jobs.WorkDir == str(study)].reindex(columns=[*jobs, *{"TresPerJob"} - {*jobs}])
    names = jobs.Comment.str.extract(r"rule_(.*?)(?:_wildcards_.*)?$")[0]
    return jobs.assign(rule=names, gpu=jobs.TresPerJob.astype(str).str.contains("gpu"))


def run_failing(bin_directory, study, *arguments):
    command = [bin_directory / "python", "-m", "snakemake", *arguments]
    process = subprocess.run(
        command, cwd=study, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=600
    )
    assert process.returncode, process.stdout[-4000:]
    return "\n".join(process.stdout.splitlines()[-15:])


@pytest.fixture(scope="module")
def wheel(build_once):
    return build_once("wheel", lambda directory: install_package("wheel", directory)) / "bin"


def test_335_scans_on_gpus_take_at_most_300_jobs_and_only_networks_ask_for_one(tmp_path):
    # With GPUs every fit is a job, so this preset has the most.
    study = make_study(tmp_path, 218, 117, preset="full", shared={})
    with edit_sheet(study) as sheet:
        sheet.loc[:217, "fold"] = [str(n % 5) for n in range(218)]
    with edit_config(study) as config:
        config["methods"] = DEFAULT_METHODS | {"attention": {"backbone": {"frozen": True}}}
    shutil.copytree(SHIPPED / "slurm", study / "slurm")
    text = run_snakemake(set_partitions(study), "--profile", "slurm", "--dry-run").stdout

    job_counts = Counter(re.findall(r"^(?:local)?rule (\w+):", text, re.M))
    assert job_counts["fit_folds"] == 5 * 15 and job_counts["lungs"] == 12
    assert job_counts.total() - job_counts["phantom"] <= 300
    resources = re.findall(r"rule (\w+):\n(?:.+\n)*? +resources: (.*)", text)
    assert {rule for rule, requested in resources if "gpu=1" in requested} == GPU_RULES
    for rule, requested in resources:
        assert f"slurm_partition={'accelerated' if rule in GPU_RULES else 'compute'}" in requested
        assert rule == "all" or ("mem_mb=" in requested and "runtime=" in requested)


@needs_slurm
def test_a_released_snakefile_and_profile_give_the_same_results_on_slurm_as_locally(wheel, tmp_path):
    # Between them, these methods have every rule that is submitted.
    methods = dict.fromkeys(["autoencoder", "attention", "ensemble"])
    study = init_study(wheel, tmp_path, methods=methods)
    for name in ("Snakefile", "slurm/config.yaml"):
        shutil.copy(FORMAT_1_STUDY / name, study / name)
    set_partitions(study)
    with (study / "slurm/config.yaml").open("a") as profile:
        profile.write("set-resources: {fit_folds: {mem_mb: 2345}}\nset-threads: {autoencoder_joint: 1}\n")
    local = copy_study(study, tmp_path / "local")
    with edit_config(study) as config:
        config["scratch"] = str(tmp_path / "scratch")
    with start_snakemake(study, *ON_SLURM, "--retries", 0, python=wheel / "python") as on_slurm:
        run_in_process(local)
        assert on_slurm.wait(timeout=900) == 0, (study / "terminal.txt").read_text()[-4000:]

    assert_same_results(study, local)
    assert (tmp_path / "scratch/views").is_dir() and not (study / "results/work").exists()
    jobs = read_slurm_jobs(study)
    assert set(jobs.JobState) == {"COMPLETED"} and set(jobs.Partition) == {"compute"} and not jobs.gpu.any()
    assert set(jobs.rule) >= GPU_RULES and "fetch_backbone" not in set(jobs.rule)
    assert set(jobs[jobs.rule == "fit_folds"].MinMemoryNode) == {"2345M"}


@needs_slurm
def test_only_training_asks_for_a_gpu_fails_clearly_without_one_and_asks_for_more_on_retry(wheel, tmp_path):
    study = set_partitions(init_study(wheel, tmp_path, gpu=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        output = run_failing(wheel, study, "results/work/methods/lungnet/final", *ON_SLURM, "--retries", "1")
    assert "(method lungnet): This job is meant for a GPU, but torch finds none" in output

    jobs = read_slurm_jobs(study)
    on_gpu, others = jobs[jobs.gpu], jobs[~jobs.gpu]
    assert list(on_gpu.rule) == ["fit_final"] * 2 and set(on_gpu.Partition) == {"accelerated"}
    assert (
        list(others.rule) == ["lungs", "views"]
        and set(others.Partition) == {"compute"}
        and set(others.JobState) == {"COMPLETED"}
    )
    for first, second in (on_gpu.MinMemoryNode.str.removesuffix("M").astype(int), pd.to_timedelta(on_gpu.TimeLimit)):
        assert second == 2 * first


@needs_slurm
def test_a_config_that_is_edited_during_the_run_affects_only_the_next_run(wheel, tmp_path):
    study = init_study(wheel, tmp_path, methods={"metadata": None})
    target = "results/work/methods/metadata/cv"
    with start_snakemake(study, target, *ON_SLURM, "--retries", 0, python=wheel / "python") as process:
        wait_until(lambda: "Building DAG" in (study / "terminal.txt").read_text(), process)
        with edit_config(study) as config:
            config["methods"] = {"measurements": None}
        with edit_sheet(study) as sheet:
            sheet["caverns"] = "invalid"
        assert process.wait(timeout=300) == 0, (study / "terminal.txt").read_text()[-4000:]
    assert list(read_slurm_jobs(study).rule) == ["sweep", "fit_method"]
    assert (study / target / "probabilities.npy").exists()


@needs_slurm
@pytest.mark.slow
def test_an_installation_from_git_runs_on_slurm(tmp_path):
    bin_directory = install_package("git", tmp_path / "environment")
    study = init_study(bin_directory, tmp_path, methods={"metadata": None})
    run_command(bin_directory / "python", "-m", "snakemake", *ON_SLURM, cwd=study)
    assert len(read_predictions(study)["metadata"]) == 7 and set(read_slurm_jobs(study).JobState) == {"COMPLETED"}


@needs_slurm
@pytest.mark.slow
def test_training_resumes_after_slurm_requeues_it_and_after_slurm_ends_it(tmp_path):
    reference = make_small_study(tmp_path / "reference", methods={"lungnet": {"training": {"steps": 400}}})
    run_in_process(reference)
    study, fits = copy_study(reference, tmp_path / "study"), "results/work/methods/lungnet/folds/0"
    shutil.rmtree(study / fits)
    shutil.copytree(SHIPPED / "slurm", study / "slurm")

    def wait_for_checkpoints(saved_fits):
        while len(list(study.glob("results/work/checkpoints/*/without-*.pt"))) < saved_fits:
            assert process.poll() is None, (study / "terminal.txt").read_text()[-4000:]
            time.sleep(0.05)
        return read_slurm_jobs(study).JobId.iloc[-1]

    with start_snakemake(study, fits, *ON_SLURM) as process:
        job = wait_for_checkpoints(saved_fits=1)
        run_command("scontrol", "requeue", job)  # as pre-emption does
        while read_slurm_jobs(study).JobState.iloc[-1] != "PENDING":
            time.sleep(0.2)
        run_command("scontrol", "update", f"JobId={job}", "StartTime=now")
        run_command("scancel", wait_for_checkpoints(saved_fits=3))  # with the signals of a time limit
        assert process.wait(timeout=600) == 0, (study / "terminal.txt").read_text()[-4000:]

    assert read_slurm_jobs(study)[["JobState", "Restarts"]].to_numpy().tolist() == [
        ["CANCELLED", "1"],
        ["COMPLETED", "0"],
    ]
    assert (study / "results/logs/fit_folds/lungnet/0.log").read_text().count("resuming after") >= 3
    for file in (reference / fits).glob("without*"):
        assert (study / fits / file.name).read_bytes() == file.read_bytes()
