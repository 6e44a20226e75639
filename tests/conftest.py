import os

import pytest
from filelock import FileLock

# Tests run side by side, and thread pools that compete for cores slow each other down many times over.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def gpu():
    import torch

    from tbpipe.networks.devices import select_device

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return select_device(gpu=True)


@pytest.fixture(params=["cpu", "gpu", "gpu-float16"])
def device(request, monkeypatch):
    """The last stands for GPUs without bfloat16."""
    import torch

    if request.param == "gpu-float16":
        monkeypatch.setattr("tbpipe.networks.training.get_training_dtype", lambda _: torch.float16)
    return torch.device("cpu") if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(scope="session")
def build_once(tmp_path_factory, worker_id):
    """Builds a directory once for all of pytest's worker processes. Tests that change it work on a copy."""
    base = tmp_path_factory.getbasetemp()
    root = base if worker_id == "master" else base.parent

    def get_directory(name, build):
        with FileLock(root / f"{name}.lock"):
            if (root / f"{name}.started").exists() and not (root / f"{name}.done").exists():
                pytest.fail(f"building '{name}' failed in an earlier test")
            if not (root / f"{name}.done").exists():
                (root / f"{name}.started").touch()
                build(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return get_directory


@pytest.fixture(scope="session")
def finished_study(build_once):
    """12 training and 2 test phantoms, run by Snakemake with every default method. Its output is in terminal.txt."""
    from tests.studies import LOCAL_OPTIONS, make_study, run_snakemake

    def build(directory):
        process = run_snakemake(make_study(directory), *LOCAL_OPTIONS)
        (directory / "terminal.txt").write_text(process.stdout)

    return build_once("finished", build)
