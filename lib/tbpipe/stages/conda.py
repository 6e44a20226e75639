"""Running a stage in the conda environment that `--sdm conda` activated."""

import os
import sys
from contextlib import suppress
from pathlib import Path

RUN_VARIABLE = "TBPIPE_RUN"
"""The id of the Snakemake run, which its jobs inherit."""
LAUNCH_PREFIX_VARIABLE = "TBPIPE_LAUNCH_CONDA_PREFIX"
"""The conda environment that was active when Snakemake started, if any."""


def get_rule_environment() -> Path | None:
    """Return the conda environment that Snakemake activated for this job."""
    prefix = os.environ.get("CONDA_PREFIX", "")
    return Path(prefix) if prefix and prefix != os.environ.get(LAUNCH_PREFIX_VARIABLE, prefix) else None


def restart_in_environment(environment: Path) -> None:
    """Replace this process by the same command in `environment`, with the tbpipe that runs Snakemake."""
    from importlib.metadata import files

    package = Path(__file__).parents[1]
    metadata = next(Path(file.locate()).parent for file in files("tbpipe") or () if file.name == "METADATA")
    # Links to tbpipe alone: the directory that it is installed in would shadow the environment's packages.
    link_directory = Path(".snakemake/tbpipe/package", *package.parts[1:]).resolve()
    link_directory.mkdir(parents=True, exist_ok=True)
    for name, target in {"tbpipe": package, "tbpipe.dist-info": metadata}.items():
        with suppress(FileExistsError):
            (link_directory / name).symlink_to(target)
    python = environment / "bin/python"
    arguments = [str(python), "-P", "-m", "tbpipe.stages", *sys.argv[1:]]
    os.execve(python, arguments, os.environ | {"PYTHONPATH": str(link_directory)})
