"""Predicting one scan, in the main process or in a worker that loads the model itself."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from tbpipe.batch.scan_outputs import build_scan_result
from tbpipe.batch.tasks import ScanResult, Task, make_failure
from tbpipe.inference.loader import UnusableModelError
from tbpipe.inference.model import Model, load_model

SCANS_PER_WORKER = 4
"""The minimum, since starting a worker that imports torch takes as long as a few scans."""


def predict_scan(model: Model, method: str, task: Task) -> ScanResult:
    """Predict and measure one scan. Only `UnusableModelError` is raised, since it would fail every other scan too."""
    try:
        reading = task.reading.model_dump()
        prediction = model.predict(
            task.image, task.mask, task.metadata, method, reading, task.outcome.series, task.features
        )
        columns = prediction.heatmap_columns
        if task.nifti and not columns:
            warning = f"No heat map was written: the method '{method}' uses neither `extent` nor `attention`."
            task = replace(
                task, outcome=task.outcome.model_copy(update={"warnings": (*task.outcome.warnings, warning)})
            )
        result = build_scan_result(
            task, prediction, ((column, prediction.compute_heatmap(column)) for column in columns)
        )
    except UnusableModelError:
        raise
    except Exception as error:
        return make_failure(task, error)
    return replace(result, outcome=result.outcome.model_copy(update={"probabilities": prediction.probabilities}))


def predict_in_worker(
    model_directory: Path, modules: tuple[str, ...], digest: str, method: str, task: Task
) -> ScanResult:
    return predict_scan(_load_worker_model(model_directory, modules, digest), method, task)


@cache
def _load_worker_model(directory: Path, modules: tuple[str, ...], digest: str) -> Model:
    model = load_model(directory, modules)
    if model.digest != digest:
        raise UnusableModelError(f"{directory} has changed since it was opened. Predict again.")
    return model
