"""`tbpipe plan`"""

from pathlib import Path
from typing import Annotated

import typer

from tbpipe.cli.terminal import print_lines
from tbpipe.errors import InputError


def plan(study: Annotated[Path, typer.Argument(metavar="[STUDY]", help="The study directory.")] = Path()) -> None:
    """Derive image sizes and HU windows from the training scans, and replace config/plan.yaml."""
    from tbpipe.importers.planning import write_plan
    from tbpipe.study.config import load_config
    from tbpipe.study.plan import PLAN
    from tbpipe.study.sheet import read_samples

    config = load_config(study)
    cohort = write_plan(study, config, read_samples(study, config))
    if cohort is None:
        raise InputError(f"No training scan of {study / config.samples} could be read. `tbpipe check` says why.")
    print_lines(f"Wrote {study / PLAN} for {cohort.describe()}.")
