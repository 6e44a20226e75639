import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tbpipe.cli.app import app


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Return a function that runs a command in an empty directory and returns its output. `InputError` propagates."""
    monkeypatch.chdir(tmp_path)

    def run_command(command, expected_exit_code=0):
        result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == expected_exit_code, result.output
        return result.output

    return run_command


@pytest.fixture
def touch_files(run_cli):
    """Return a function that creates empty files, which suffice because `init` needs no volume."""

    def create_files(*names):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).touch()

    return create_files


@pytest.fixture
def load_samples():
    """Return a function that reads the samples of the study `s`, keyed by scan id."""
    from tbpipe.study.config import load_config
    from tbpipe.study.sheet import read_samples

    return lambda: {sample.scan: sample for sample in read_samples(Path("s"), load_config(Path("s")))}
