"""Apply a saved network to a shard of test scans."""

from pathlib import Path

from tbpipe.io.files import create_directory_atomically
from tbpipe.methods.base import Method
from tbpipe.plugins import Polymorphic
from tbpipe.stages.job import Job
from tbpipe.stages.method_io import ScanSet
from tbpipe.stages.storage import save_value


def run(method: Polymorphic[Method], scans: ScanSet, final: Path, data: list[Path], output: Path, job: Job) -> None:
    outputs = scans.apply_method(method, final, data, job)
    with create_directory_atomically(output) as directory:
        for key, scan_outputs in zip(scans.keys, outputs, strict=True):
            save_value(directory, key, scan_outputs)
