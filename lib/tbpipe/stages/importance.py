"""Measure the permutation importance of a tabular method's features."""

from pathlib import Path

from tbpipe.io.arrays import save_json
from tbpipe.methods.base import Method
from tbpipe.methods.importance import compute_permutation_importance
from tbpipe.plugins import Polymorphic
from tbpipe.stages.job import Job
from tbpipe.stages.method_io import TrainingSet


def run(method: Polymorphic[Method], training: TrainingSet, data: list[Path], output: Path, job: Job) -> None:
    X = training.load_inputs(method.get_inputs(), data)
    importances = compute_permutation_importance(method, X, training.labels, training.create_context(job))
    save_json(output, [importance.model_dump() for importance in importances])
