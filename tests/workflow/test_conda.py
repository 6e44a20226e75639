"""`--sdm conda`, with the environment in workflow/envs."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pandas as pd
import pytest

from tbpipe.stages.conda import LAUNCH_PREFIX_VARIABLE
from tests.studies import (
    LOCAL_OPTIONS,
    copy_study,
    list_pending_jobs,
    make_study,
    read_predictions,
    run_in_process,
    run_snakemake,
)


def test_a_job_restarts_in_the_activated_environment_with_the_tbpipe_that_launched_it(tmp_path):
    # A virtual environment with the libraries but without tbpipe stands in for conda's.
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    (site_packages,) = environment.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(str(Path(pd.__file__).parents[1]))
    study = make_study(tmp_path / "study", 3, 0, methods={"metadata": None})
    job = next(job for job in list_pending_jobs(study) if job.rule == "feature_tables")
    log_path = study / job.arguments[job.arguments.index("--log") + 1]
    log_path.parent.mkdir(parents=True)
    variables = {"CONDA_PREFIX": str(environment), LAUNCH_PREFIX_VARIABLE: "none"}
    command = [sys.executable, "-m", "tbpipe.stages", *job.arguments]
    subprocess.run(command, cwd=study, env=os.environ | variables, check=True)
    assert f"{environment}/bin/python" in log_path.read_text()
    assert "feature_tables" not in {job.rule for job in list_pending_jobs(study)}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("conda"), reason="needs a `conda` program")
def test_a_study_runs_in_the_conda_environment(tmp_path):
    # Between them, these methods import every package that any stage does.
    methods = dict.fromkeys(["metadata", "measurements", "attention"])
    study = make_study(tmp_path / "study", 6, 1, targets={"caverns": {"column": "caverns"}}, methods=methods)
    reference = copy_study(study, tmp_path / "reference")
    prefix = os.environ.get("SNAKEMAKE_CONDA_PREFIX", tmp_path / "environments")
    run_snakemake(study, *LOCAL_OPTIONS, "--sdm", "conda", "--conda-prefix", prefix)
    assert (study / "results/report.html").is_file()
    assert f", {prefix}" in (study / "results/logs/report.log").read_text()

    run_in_process(reference)
    for method, table in read_predictions(reference).items():
        # Other versions of the libraries round differently.
        pd.testing.assert_frame_equal(read_predictions(study)[method], table, atol=0.02, obj=method)
