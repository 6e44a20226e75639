"""Train a network on all training scans, and save it."""

from pathlib import Path

from tbpipe.io.files import create_directory_atomically
from tbpipe.methods.base import Method
from tbpipe.plugins import Polymorphic
from tbpipe.stages.job import Job
from tbpipe.stages.method_io import TrainingSet, save_final_fit


def run(
    method: Polymorphic[Method], training: TrainingSet, data: list[Path], backbone: Path | None, output: Path, job: Job
) -> None:
    X = training.load_inputs(method.get_inputs(), data)
    with create_directory_atomically(output) as directory:
        save_final_fit(method, X, training.labels, training.create_context(job, backbone), directory)
