"""What the tests of reruns, faults and installations share."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from safetensors.numpy import load_file

from tbpipe.datasets.demo import make_demo_rows, write_phantom
from tbpipe.study.shipped import SHIPPED
from tests.studies import LOCAL_OPTIONS, TINY, edit_config, make_study, read_predictions, run_snakemake


def make_small_study(directory, **settings):
    """Write the smallest study that has per-scan stages, a sweep, a network and a second stage."""
    methods = {"measurements": None, "lungnet": {"training": {"steps": 40}}, "ensemble": None}
    return make_study(directory, 6, 1, **{"targets": {"caverns": {"column": "caverns"}}, "methods": methods} | settings)


def get_small_study(build_once):
    return build_once("small", lambda directory: run_snakemake(make_small_study(directory), *LOCAL_OPTIONS))


def assert_same_results(study, reference):
    """Compare to the last bit: predictions, scores and the saved networks."""
    actual = read_predictions(study)
    expected = read_predictions(reference)
    assert actual and actual.keys() == expected.keys()
    for method in actual:
        pd.testing.assert_frame_equal(actual[method], expected[method], check_exact=True, obj=method)
    assert (study / "results/leaderboard.csv").read_text() == (reference / "results/leaderboard.csv").read_text()
    assert _read_weights(study) == _read_weights(reference)


def _read_weights(study):
    files = (study / "results/model").rglob("*.safetensors")
    return {(f.relative_to(study), name): array.tobytes() for f in files for name, array in load_file(f).items()}


def run_command(*command, cwd=None):
    process = subprocess.run(
        list(map(str, command)), cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert process.returncode == 0, process.stdout[-4000:]
    return process.stdout


def install_package(source, directory):
    """Create an environment with tbpipe from a "wheel" built here, or from "git". Return its bin directory."""
    if source == "wheel":
        run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory / "dist", SHIPPED)
    requirement = next((directory / "dist").iterdir()) if source == "wheel" else f"git+{SHIPPED.as_uri()}"
    run_command(sys.executable, "-m", "venv", "--without-pip", directory)
    python = directory / "bin/python"
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    # The dependencies are borrowed, since torch takes gigabytes. The checkout's own .pth file is not read this way.
    (packages,) = directory.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(pd.__file__).parents[1]))
    workflow = run_command(python, "-c", "from tbpipe.study.shipped import WORKFLOW; print(WORKFLOW)", cwd=directory)
    assert Path(workflow.strip()).is_relative_to(packages)
    return python.parent


def init_study(bin_directory, directory, **settings):
    """Create a study of phantoms with the installed `tbpipe init`, at tiny sizes."""
    scans, study, rows = directory / "scans", directory / "study", pd.DataFrame(make_demo_rows(6, 1))
    for number, scan in enumerate(rows.scan):
        write_phantom(number, scans / f"{scan}.nii.gz", directory / f"masks/{scan}.nii.gz")
    labels = rows.rename(columns={"set": "part"})[["scan", "part", "caverns", "pleurisy", "age"]]
    labels.to_csv(directory / "labels.csv", index=False)
    options = "--scans scans --masks masks --labels labels.csv --id scan --targets caverns pleurisy --metadata age"
    run_command(
        bin_directory / "tbpipe",
        "init",
        study,
        *options.split(),
        "--test",
        "part=test",
        "--preset",
        "quick",
        cwd=directory,
    )
    shutil.copy(make_study(directory / "donor") / "backbone.safetensors", study)
    with edit_config(study) as config:
        config.update(TINY | settings)
    return study


@contextlib.contextmanager
def start_snakemake(study, *arguments, python=sys.executable):
    """Run Snakemake in the background. It and all its jobs get SIGKILL when the block ends."""
    command = [python, "-m", "snakemake", *map(str, arguments)]
    with (study / "terminal.txt").open("w") as terminal:
        process = subprocess.Popen(command, cwd=study, stdout=terminal, stderr=terminal, start_new_session=True)
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def wait_until(condition, process):
    """Poll `condition` while the Snakemake `process` runs."""
    while not condition():
        assert process.poll() is None, "Snakemake ended first"
        time.sleep(0.005)
