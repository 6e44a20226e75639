import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tbpipe as library
from tbpipe.cli.app import app
from tbpipe.datasets.demo import write_phantom


@pytest.fixture(scope="session")
def model(finished_study):
    return library.load_model(finished_study / "results/model")


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """Three new patients, as NUMBER.nii.gz and NUMBER_mask.nii.gz."""
    directory = tmp_path_factory.mktemp("phantoms")
    for number in (40, 41, 42):
        write_phantom(number, directory / f"{number}.nii.gz", directory / f"{number}_mask.nii.gz")
    return directory


@pytest.fixture
def working_directory(finished_study, phantoms, tmp_path, monkeypatch):
    """A colleague's directory, as the working directory: a copy of the model, scans/a.nii.gz to c, and masks/."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished_study / "results/model", "model")
    for directory, suffix in (("scans", ""), ("masks", "_mask")):
        Path(directory).mkdir()
        for name, number in zip("abc", (40, 41, 42), strict=True):
            shutil.copy(phantoms / f"{number}{suffix}.nii.gz", f"{directory}/{name}.nii.gz")
    return tmp_path


@pytest.fixture
def tbpipe(working_directory):
    """Runs a command line in the working directory and returns what it printed. An `InputError` is raised."""

    def run_command(command, exit_code=0):
        result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run_command
