"""`tbpipe folds`"""

from pathlib import Path
from typing import Annotated

import typer

from tbpipe.cli.terminal import print_lines


def folds(
    study: Annotated[Path, typer.Argument(metavar="[STUDY]", help="The study directory.")] = Path(),
    by_site: Annotated[bool, typer.Option("--by-site", help="Hold out whole sites.")] = False,
    seed: Annotated[int | None, typer.Option(min=0, help="Instead of the config's seed.", show_default=False)] = None,
) -> None:
    """Reassign the folds and write them to the sample sheet. The next run then retrains every model."""
    from tbpipe.importers.sheet_edits import reassign_folds
    from tbpipe.importers.summary import describe_folds
    from tbpipe.study.config import load_config
    from tbpipe.study.sheet import read_samples

    config = load_config(study)
    changed_count = reassign_folds(study, config, config.seed if seed is None else seed, by_site)
    print_lines(describe_folds(config, read_samples(study, config)), "")
    print_lines(f"{changed_count} scans changed their fold in {study / config.samples}.")
