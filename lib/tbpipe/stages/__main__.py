"""The command of every rule: ``python -m tbpipe.stages PARAMETERS --output PATH... --INPUT PATH...``."""

import argparse
import atexit
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tbpipe.allocation import limit_threads, reuse_freed_memory
from tbpipe.stages.conda import RUN_VARIABLE, get_rule_environment, restart_in_environment


def parse_arguments(arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, list[Path]]]:
    """Return the options that all rules pass, and the paths after every other flag."""
    parser = argparse.ArgumentParser(prog="python -m tbpipe.stages", allow_abbrev=False)
    parser.add_argument("parameters", type=Path)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--limits", nargs=2, metavar=("MEM_MB", "RUNTIME"), default=("?", "?"))
    options, remaining = parser.parse_known_args(arguments)
    path_parser = argparse.ArgumentParser(prog=parser.prog, allow_abbrev=False)
    for flag in dict.fromkeys(word for word in remaining if word.startswith("--")):
        path_parser.add_argument(flag, type=Path, nargs="*")
    return options, vars(path_parser.parse_args(remaining))


def main() -> int:
    start_time_ns = time.time_ns()
    environment = get_rule_environment()
    if environment and not environment.samefile(sys.prefix):
        restart_in_environment(environment)
    options, paths = parse_arguments(sys.argv[1:])
    # Libraries size their thread pools when they are imported.
    limit_threads(options.threads)
    reuse_freed_memory()
    from tbpipe.stages.job import Allocation, Job, run_job

    # The directory may be dated in the future, to be newer than outputs that are.
    os.utime(options.parameters)
    job = Job(options.parameters, paths, start_time_ns)
    allocation = Allocation(options.threads, *options.limits)
    # Snakemake itself tracks a conda environment, whose versions the process that checks records cannot see.
    return run_job(job, options.log, allocation, os.environ.get(RUN_VARIABLE, ""), tracks_libraries=not environment)


def _exit_immediately(exit_status: int) -> None:
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(exit_status)


if __name__ == "__main__":
    exit_status = 1
    # Registered first, so it runs after all other exit handlers. Finalizing torch's objects would take a second more.
    atexit.register(lambda: _exit_immediately(exit_status))
    exit_status = main()
