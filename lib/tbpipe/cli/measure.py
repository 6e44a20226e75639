"""`tbpipe measure`"""

from pathlib import Path
from typing import Annotated

import typer

from tbpipe.cli.options import DEFAULT_CORES, CoresOption, MasksOption, ReadingOption, ScansArgument, parse_reading


def measure(
    scans: ScansArgument,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="For measurements.csv, lesions.csv and the CT reports.")
    ],
    masks: MasksOption = None,
    nifti: Annotated[bool, typer.Option("--nifti", help="Also write the lungs and the findings as NIfTI.")] = False,
    reading: ReadingOption = None,
    cores: CoresOption = DEFAULT_CORES,
) -> None:
    """Measure the lungs and their lesions, and write a CT report for each scan. It needs no labels and no model."""
    from tbpipe.batch.measure import measure_scans
    from tbpipe.batch.tables import MEASUREMENTS
    from tbpipe.cli.batch_run import report_results, track_run

    with track_run("Measuring", output_directory) as on_progress:
        record = measure_scans(
            scans,
            output_directory,
            masks,
            nifti=nifti,
            reading=parse_reading(reading),
            cores=cores,
            on_progress=on_progress,
        )
    report_results(record, "Measured", output_directory / MEASUREMENTS)
