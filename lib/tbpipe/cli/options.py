"""Arguments and options that several commands have in common."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tbpipe.errors import InputError

# Each process holds a whole scan in memory.
DEFAULT_CORES = min(4, os.process_cpu_count() or 1)

CoresOption = Annotated[int, typer.Option(min=1, help="The number of scans to process in parallel.")]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A study's results/model, or a copy of it.")]
IdOption = Annotated[str | None, typer.Option("--id", metavar="COL", help="The table's column that names the scans.")]
DateOption = Annotated[
    str | None, typer.Option("--date", metavar="COL", help="Distinguishes a patient's DICOM visits.")
]
ScansArgument = Annotated[
    list[Path], typer.Argument(metavar="SCAN...", help="Files, DICOM directories, or directories of them.")
]
MasksOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Lung masks named after the scans, an earlier --out, or one scan's mask file."),
]
ReadingOption = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="A `reading` setting, such as orientation=LPS.")
]


def parse_reading(options: list[str] | None) -> dict[str, object]:
    """Parse the values of `ReadingOption`."""
    return dict(map(_parse_setting, options or ()))


def _parse_setting(text: str) -> tuple[str, object]:
    import yaml

    key, separator, value = text.partition("=")
    try:
        if separator:
            return key.removeprefix("reading."), yaml.safe_load(value)
    except yaml.YAMLError:
        pass
    raise InputError(f"--reading {text}: write KEY=VALUE, as in orientation=LPS or 'mask_labels=[1, 2]'.")
