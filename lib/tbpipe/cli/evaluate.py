"""`tbpipe evaluate`"""

from pathlib import Path
from typing import Annotated

import typer

from tbpipe.cli.options import DateOption, IdOption, ModelArgument
from tbpipe.cli.terminal import print_lines


def evaluate(
    model: ModelArgument,
    predictions: Annotated[Path, typer.Argument(metavar="PREDICTIONS", help="The table from `tbpipe predict`.")],
    labels: Annotated[Path, typer.Option(metavar="TABLE", help="A row for each scan, with the model's targets.")],
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="By default, evaluation/ beside the predictions.")
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The method that made the predictions, if predictions.json is missing."),
    ] = None,
    id_column: IdOption = None,
    date_column: DateOption = None,
    patient_column: Annotated[
        str | None, typer.Option("--patient", metavar="COL", help="Groups a patient's scans.")
    ] = None,
    site_column: Annotated[
        str | None, typer.Option("--site", metavar="COL", help="Breaks the scores down by site.")
    ] = None,
) -> None:
    """Score predictions against labels, at the model's stored thresholds."""
    from tbpipe.batch.evaluate import evaluate_predictions
    from tbpipe.inference.model import load_model
    from tbpipe.reporting.terminal import format_leaderboard

    result = evaluate_predictions(
        load_model(model),
        predictions,
        labels,
        output_directory,
        method,
        id_column=id_column,
        date_column=date_column,
        patient_column=patient_column,
        site_column=site_column,
    )
    print_lines(
        format_leaderboard(result.leaderboard_path), "", *(f"Warning: {warning}" for warning in result.warnings)
    )
    print_lines("These scores hold only if the model was trained on none of these patients, which tbpipe cannot check.")
    print_lines(f"The report is {result.report_path}, and the scores are in {result.leaderboard_path}")
