"""`tbpipe predict`"""

from pathlib import Path
from typing import Annotated

import typer

from tbpipe.cli.options import (
    DEFAULT_CORES,
    CoresOption,
    DateOption,
    IdOption,
    MasksOption,
    ModelArgument,
    ReadingOption,
    ScansArgument,
    parse_reading,
)
from tbpipe.errors import InputError


def predict(
    model: ModelArgument,
    scans: ScansArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For predictions.csv, the measurements and the CT reports.")],
    masks: MasksOption = None,
    metadata: Annotated[Path | None, typer.Option(metavar="TABLE", help="A row for each scan.")] = None,
    features: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TABLE", help="A feature table of the study, for these scans.")
    ] = None,
    modules: Annotated[
        list[str] | None, typer.Option("--module", metavar="NAME", help="A Python module that the model may import.")
    ] = None,
    method: Annotated[str | None, typer.Option(metavar="NAME", help="Another method than the ensemble.")] = None,
    id_column: IdOption = None,
    date_column: DateOption = None,
    nifti: Annotated[
        bool, typer.Option("--nifti", help="Also write the lungs, the findings and the heat maps as NIfTI.")
    ] = False,
    reading: ReadingOption = None,
    cores: CoresOption = DEFAULT_CORES,
) -> None:
    """Predict and measure new scans with a saved model, and write a CT report for each."""
    from tbpipe.batch.predict import predict_scans
    from tbpipe.batch.tables import PREDICTIONS
    from tbpipe.cli.batch_run import report_results, track_run
    from tbpipe.inference.model import load_model

    with track_run("Predicting", out) as on_progress:
        record = predict_scans(
            load_model(model, modules or ()),
            scans,
            out,
            masks,
            metadata,
            method,
            features=dict(map(_parse_feature_table, features or ())),
            id_column=id_column,
            date_column=date_column,
            nifti=nifti,
            reading=parse_reading(reading),
            cores=cores,
            on_progress=on_progress,
        )
    report_results(record, "Predicted", out / PREDICTIONS)


def _parse_feature_table(text: str) -> tuple[str, Path]:
    name, separator, path = text.partition("=")
    if not separator:
        raise InputError(f"--features {text}: write NAME=TABLE, with the name that the study's `feature_tables` has.")
    return name, Path(path).expanduser()
