"""Measuring many scans without a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tbpipe.batch.inputs import find_batch_inputs, log_notes
from tbpipe.batch.record import Record
from tbpipe.batch.runner import ProgressCallback, run_tasks
from tbpipe.batch.store import ResultStore
from tbpipe.batch.tasks import ScanResult, Task, make_failure, make_tasks
from tbpipe.imaging.reading_settings import ReadingSettings


def measure_scans(
    scans: str | Path | Sequence[str | Path],
    output_directory: str | Path,
    masks: str | Path | None = None,
    *,
    nifti: bool = False,
    reading: Mapping[str, object] | None = None,
    cores: int = 1,
    on_progress: ProgressCallback | None = None,
) -> Record:
    """Write measurements.csv, lesions.csv and a CT report for each scan, as `tbpipe measure` does.

    Parameters
    ----------
    scans : path or sequence of paths
        Scan files, DICOM directories, or directories of either.
    output_directory : path
        It is created if it does not exist. Its tables keep the rows of other scans from earlier runs.
    masks : path, optional
        A directory of lung masks, an earlier output directory, or one scan's mask file. Other scans are segmented.
    nifti : bool
        Whether to write each scan's lung mask and findings as NIfTI files.
    reading : mapping, optional
        Settings as under ``reading:`` in a config.
    cores : int
        The maximum number of worker processes. With more than 1, a script needs ``if __name__ == "__main__":``.
    on_progress : callable, optional
        Called at the start and after each scan with the outcomes so far and the number of scans.

    Returns
    -------
    Record
        One outcome for each of `scans`. A scan that fails is among its `failures` and does not stop the others.

    Raises
    ------
    InputError
        If an argument is invalid, or if the run would replace a user's file.
    """
    settings = ReadingSettings.parse(dict(reading or {}), "--reading")
    inputs = find_batch_inputs(scans, masks)
    log_notes(inputs)
    tasks = make_tasks(inputs, settings, nifti)
    return run_tasks(tasks, _measure_scan, cores, ResultStore(Path(output_directory), tasks, None), on_progress)


def _measure_scan(task: Task) -> ScanResult:
    # Imported here, so that the main process does not load them before it starts the workers.
    from tbpipe.batch.scan_outputs import build_scan_result
    from tbpipe.imaging.lungs import read_lungs
    from tbpipe.inference.measured_scan import MeasuredScan

    try:
        scan, mask = read_lungs(task.image, task.mask, task.reading, task.outcome.series)
        return build_scan_result(task, MeasuredScan(scan, mask, mask_supplied=task.mask is not None))
    except Exception as error:
        return make_failure(task, error)
