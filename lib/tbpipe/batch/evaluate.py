"""External validation: score a saved model's predictions against a label table, with the metrics of a study."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbpipe.batch.inputs import join_table
from tbpipe.batch.outputs import OutputDirectory
from tbpipe.batch.record import Record
from tbpipe.errors import InputError
from tbpipe.importers.discovery import FILE, DiscoveredScan
from tbpipe.importers.join import Join
from tbpipe.inference.model import Model
from tbpipe.io.tables import Table, raise_errors, read_table, write_table
from tbpipe.reporting.comparison import SITE, Comparison
from tbpipe.reporting.decisions import Predictions
from tbpipe.reporting.evaluation import Evaluation, ScoredScans
from tbpipe.reporting.leaderboard import leaderboard
from tbpipe.reporting.report import write_report
from tbpipe.study.ids import format_names, format_zeros_hint
from tbpipe.study.targets import UNKNOWN, Labels, Target, get_probability_columns
from tbpipe.study.values import infer_decimal_mark, parse_number, read_labels


@dataclass(frozen=True, eq=False)
class ExternalValidation:
    """The return value of `evaluate_predictions`.

    Attributes
    ----------
    method : str
        The method whose thresholds were applied.
    scores : DataFrame
        With the columns of a study's leaderboard.
    warnings : sequence of str
        The scans, rows and targets that were not scored, and possible sources of bias.
    leaderboard_path, report_path : Path
        The CSV file with `scores`, and the HTML page.
    """

    method: str
    scores: pd.DataFrame
    warnings: Sequence[str]
    leaderboard_path: Path
    report_path: Path


def evaluate_predictions(
    model: Model,
    predictions: str | Path,
    labels: str | Path,
    output_directory: str | Path | None = None,
    method: str | None = None,
    *,
    id_column: str | None = None,
    date_column: str | None = None,
    patient_column: str | None = None,
    site_column: str | None = None,
) -> ExternalValidation:
    """Score predictions at the model's stored thresholds and write a report, as `tbpipe evaluate` does.

    Parameters
    ----------
    model : Model
        The model that made the predictions.
    predictions : path
        The predictions.csv from `predict_scans`.
    labels : path
        A table with one row per scan and a column for at least one of the model's targets.
    output_directory : path, optional
        For leaderboard.csv, report.html and report/. The default is evaluation/ beside `predictions`.
    method : str, optional
        The method whose thresholds apply, if predictions.json is missing.
    id_column, date_column : str, optional
        The columns of `labels` that identify the scans and that distinguish a patient's DICOM visits.
    patient_column : str, optional
        The column that groups scans for the bootstrap. The default is ``patient``, or else the DICOM patient id.
    site_column : str, optional
        The column by which the scores are stratified. The default is ``site``.

    Returns
    -------
    ExternalValidation

    Raises
    ------
    InputError
        If a table is invalid, if another model or method made the predictions, or if a user's file would be replaced.
    """
    predictions_path = Path(predictions)
    warnings = []
    table = read_table(predictions_path, ["scan"])
    record = Record.read_for_table(predictions_path)
    if record is None and method is None:
        method = predictions_path.stem if predictions_path.stem in model.methods else model.select_method()
        warnings.append(
            f"The method that made {predictions_path.name} is not recorded; the thresholds are those of {method}."
        )
    method = _resolve_method(model, predictions_path, record, method)
    scans, probabilities_by_scan = _parse_predictions(table, model.manifest.get_columns(method), record)

    required_columns = [column for column in (id_column, date_column, patient_column, site_column) if column]
    method_targets = model.manifest.get_targets(method)
    label_table, targets = _read_label_table(Path(labels), method_targets, required_columns)
    join = join_table(label_table, scans, model.manifest, id_column, date_column)
    matched_scans = sorted(join.rows, key=lambda scan: scan.scan)
    true_labels = _parse_labels(join, matched_scans, targets)
    patient_column = patient_column or "patient"
    site_column = site_column or "site"
    patients = [(join.rows[scan][patient_column] or scan.patient).casefold() for scan in matched_scans]
    sites = {scan.scan: join.rows[scan][site_column] for scan in matched_scans if join.rows[scan][site_column]}
    warnings += _describe_omissions(join, scans, [name for name in method_targets if name not in targets])
    warnings += _describe_caveats(record, join, patients)

    scan_ids = [scan.scan for scan in matched_scans]
    patient_ids = [patient or scan_id for patient, scan_id in zip(patients, scan_ids, strict=True)]
    probabilities = {
        column: np.array([probabilities_by_scan[scan_id][column] for scan_id in scan_ids])
        for column in get_probability_columns(targets)
    }
    validation = model.manifest.methods[method].validation
    thresholds = {column: validation[column].threshold for column in probabilities}
    evaluation = Evaluation(
        ScoredScans("external", scan_ids, patient_ids, true_labels),
        {method: Predictions.at_thresholds(probabilities, thresholds)},
    )
    synthetic = model.manifest.synthetic
    comparison = Comparison(
        [evaluation], "External validation", synthetic, groups={SITE: sites} if sites else {}, warnings=warnings
    )
    root = Path(output_directory) if output_directory else predictions_path.parent / "evaluation"
    result = ExternalValidation(
        method, leaderboard([evaluation], synthetic), warnings, root / "leaderboard.csv", root / "report.html"
    )
    with OutputDirectory(root).register_files(result.leaderboard_path, result.report_path, root / "report"):
        write_report(comparison, result.report_path, root / "report")
        write_table(result.leaderboard_path, result.scores)
    return result


def _resolve_method(model: Model, predictions_path: Path, record: Record | None, requested_method: str | None) -> str:
    """Return the method that made the predictions, and check it against `model` and `requested_method`.

    Thresholds are specific to one fit of one method, so they would give wrong scores for another's predictions.
    """
    if record and record.model != model.digest:
        raise InputError(
            f"{predictions_path} was made with another model than {model.directory}. Give that one, or predict again."
        )
    if record and requested_method not in (None, record.method):
        raise InputError(f"{predictions_path} was made by '{record.method}', not '{requested_method}'. Omit --method.")
    return model.select_method(record.method if record else requested_method)


def _parse_predictions(
    table: Table, columns: Sequence[str], record: Record | None
) -> tuple[list[DiscoveredScan], dict[str, dict[str, np.float32]]]:
    """Return the scans of `table`, and their probabilities by scan id and column."""
    if missing_columns := [column for column in columns if column not in table.columns]:
        raise InputError(
            f"{table.path} has no column {format_names(missing_columns)}. Give the table that `tbpipe predict` wrote."
        )
    if not table.rows:
        raise InputError(f"{table.path} contains no predictions. See why `tbpipe predict` failed.")
    decimal_mark = infer_decimal_mark(row[column] for row in table.rows for column in columns)
    probabilities_by_scan: dict[str, dict[str, np.float32]] = {}
    errors = []
    for row in table.rows:
        if row["scan"] in probabilities_by_scan:
            errors.append(f"{table.format_location(row, 'scan')}: '{row['scan']}' is a duplicate. Keep one row.")
        probabilities = probabilities_by_scan[row["scan"]] = {}
        for column in columns:
            try:
                probabilities[column] = np.float32(parse_number(row[column], decimal_mark))
            except ValueError:
                probabilities[column] = np.float32("nan")
            if not 0 <= probabilities[column] <= 1:
                errors.append(
                    f"{table.format_location(row, column)}: '{row[column]}' is not a probability. Predict again."
                )
    raise_errors(errors)
    recorded_scans = {outcome.scan: outcome.to_found_scan() for outcome in (record.scans if record else ())}
    scans = [
        recorded_scans.get(scan_id) or DiscoveredScan(scan_id, Path(scan_id), {FILE: [scan_id]})
        for scan_id in probabilities_by_scan
    ]
    return scans, probabilities_by_scan


def _read_label_table(
    path: Path, targets: Mapping[str, Target], required_columns: list[str]
) -> tuple[Table, dict[str, Target]]:
    """Return the table and those `targets` that it has a column for.

    A target's column has the name that it had in the study, or else the name of the target.
    """
    optional_columns = [*targets, *(target.column for target in targets.values()), "patient", "site", "set"]
    table = read_table(path, required_columns, optional_columns)
    labeled_targets = {}
    for name, target in targets.items():
        if column := next((column for column in (target.column, name) if column in table.columns), None):
            labeled_targets[name] = target.model_copy(update={"column": column})
    if not labeled_targets:
        raise InputError(
            f"{path} has no column for any of the targets {format_names(list(targets), 20)}. Rename its columns."
        )
    return table, labeled_targets


def _parse_labels(join: Join, scans: Sequence[DiscoveredScan], targets: Mapping[str, Target]) -> Labels:
    rows, errors = read_labels(join.table, [join.rows[scan] for scan in scans], targets)
    raise_errors(errors)
    classes: NDArray[np.int64] = np.array([list(row.values()) for row in rows], dtype=np.int64)
    if np.all(classes == UNKNOWN):
        raise InputError(f"{join.table.path}: the rows of the predicted scans contain no labels. Fill them in.")
    return Labels(targets, classes)


def _describe_omissions(join: Join, scans: Sequence[DiscoveredScan], missing_targets: Sequence[str]) -> Iterator[str]:
    table_name = join.table.path.name
    unmatched_row_ids = [row[join.column] for row in join.unmatched_rows]
    if unlabeled_ids := [scan.scan for scan in scans if scan not in join.rows]:
        hint = format_zeros_hint(unmatched_row_ids, unlabeled_ids)
        yield f"Predicted but not scored, because {table_name} has no row: {format_names(unlabeled_ids)}.{hint}"
    if unmatched_row_ids:
        yield f"In {table_name} but not scored, because there is no prediction: {format_names(unmatched_row_ids)}."
    if missing_targets:
        yield f"Not scored, because {table_name} has no column: {format_names(missing_targets, 20)}."


def _describe_caveats(record: Record | None, join: Join, patients: Sequence[str]) -> Iterator[str]:
    scan_ids = {scan.scan for scan in join.rows}
    # The model stores no scan ids, so only the table's `set` column can identify training scans.
    if train_ids := [scan.scan for scan, row in join.rows.items() if row["set"].casefold().startswith("train")]:
        yield (
            f"Marked as training scans: {format_names(train_ids)}. "
            "If this model was trained on them, the scores are too high."
        )
    outcomes = [outcome for outcome in (record.scans if record else ()) if outcome.scan in scan_ids]
    if warned_ids := [outcome.scan for outcome in outcomes if outcome.warnings]:
        yield (
            f"The CT reports of {len(warned_ids)} of the {len(scan_ids)} scans have a warning: "
            f"{format_names(warned_ids)}."
        )
    if flagged_ids := [outcome.scan for outcome in outcomes if outcome.qc_flags]:
        yield (
            f"QC flags are set on {len(flagged_ids)} of the {len(scan_ids)} scans: {format_names(flagged_ids)}. "
            "See their CT reports."
        )
    if not all(patients):
        yield "Scans without a patient id were each taken to be a different person. If they are not, give --patient."
