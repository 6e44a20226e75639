"""Apply a saved method that needs no GPU to the test scans."""

from pathlib import Path

from tbpipe.io.files import create_directory_atomically
from tbpipe.methods.base import Method
from tbpipe.methods.cross_validation import compute_probabilities
from tbpipe.plugins import Polymorphic
from tbpipe.stages.job import Job
from tbpipe.stages.method_io import ScanSet
from tbpipe.stages.storage import save_predictions


def run(method: Polymorphic[Method], scans: ScanSet, final: Path, data: list[Path], output: Path, job: Job) -> None:
    outputs = scans.apply_method(method, final, data, job)
    with create_directory_atomically(output) as directory:
        save_predictions(directory, outputs, compute_probabilities(method, outputs, scans.targets))
