"""tbpipe as users install it, outside the checkout. The runs on Slurm are in test_slurm.py."""

import pytest

from tests.studies import LOCAL_OPTIONS, copy_study, run_in_process
from tests.workflow.runs import assert_same_results, init_study, install_package, run_command


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_creates_a_study_and_runs_it(source, tmp_path):
    bin_directory = install_package(source, tmp_path / "environment")
    study = init_study(bin_directory, tmp_path, methods={"metadata": None, "lungnet": None})
    reference = copy_study(study, tmp_path / "reference")
    run_command(bin_directory / "tbpipe", "check", cwd=study)
    run_command(bin_directory / "python", "-m", "snakemake", *LOCAL_OPTIONS, cwd=study)
    run_in_process(reference)
    assert_same_results(study, reference)
    assert (study / "results/report.html").is_file()
