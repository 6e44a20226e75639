"""Predicting many scans with a saved model."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from tbpipe.batch import workers
from tbpipe.batch.feature_tables import add_feature_tables
from tbpipe.batch.inputs import add_metadata, find_batch_inputs, log_notes
from tbpipe.batch.record import Record
from tbpipe.batch.runner import ProgressCallback, run_tasks
from tbpipe.batch.store import Predictor, ResultStore
from tbpipe.batch.tasks import make_tasks
from tbpipe.inference.model import Model


def predict_scans(
    model: Model,
    scans: str | Path | Sequence[str | Path],
    output_directory: str | Path,
    masks: str | Path | None = None,
    metadata: str | Path | None = None,
    method: str | None = None,
    *,
    features: Mapping[str, str | Path] | None = None,
    id_column: str | None = None,
    date_column: str | None = None,
    nifti: bool = False,
    reading: Mapping[str, object] | None = None,
    cores: int = 1,
    on_progress: ProgressCallback | None = None,
) -> Record:
    """Write predictions.csv and all that `measure_scans` writes, as `tbpipe predict` does.

    Parameters
    ----------
    model : Model
        From `load_model`.
    scans, output_directory, masks, reading, cores, on_progress
        As for `measure_scans`.
    metadata : path, optional
        A table with a row for each scan.
    method : str, optional
        One of the model's methods. The default is its ensemble.
    features : dict of paths, optional
        For each of the study's `feature_tables` that the method reads, a table for these scans.
    id_column, date_column : str, optional
        The columns of `metadata` that name the scans and that distinguish a patient's DICOM visits.
    nifti : bool
        Whether to write each scan's lung mask, findings and heat maps as NIfTI files.

    Returns
    -------
    Record
        One outcome for each of `scans`. A scan that fails is among its `failures` and does not stop the others.

    Raises
    ------
    InputError
        If an argument is invalid, or if the run would replace a user's file or lose another scan's prediction.
    """
    method = model.select_method(method)
    settings = model.resolve_reading(reading)
    inputs = find_batch_inputs(scans, masks)
    if metadata and (columns := model.list_metadata_columns(method)):
        add_metadata(inputs, Path(metadata), model.manifest, columns, id_column, date_column)
    elif metadata:
        inputs.notes.append(f"The method '{method}' reads no metadata, so {metadata} was not used.")
    add_feature_tables(inputs, features or {}, model.list_feature_tables(method), method)
    log_notes(inputs)

    tasks = make_tasks(inputs, settings, nifti)
    store = ResultStore(
        Path(output_directory), tasks, Predictor(model.digest, method, model.manifest.get_columns(method))
    )
    worker_count = min(cores, len(tasks) // workers.SCANS_PER_WORKER)
    if worker_count < 2:
        process_scan = partial(workers.predict_scan, model, method)
    else:
        process_scan = partial(workers.predict_in_worker, model.directory, model.modules, model.digest, method)
    return run_tasks(tasks, process_scan, worker_count, store, on_progress)
