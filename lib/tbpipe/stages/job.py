"""Running one stage: its log, its arguments, its checkpoints and its record."""

import annotationlib
import json
import logging
import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, validate_call

from tbpipe.errors import InputError
from tbpipe.io.files import remove_path, remove_temporary_files
from tbpipe.plugins import add_import_directory
from tbpipe.stages.fingerprints import STATE_DIRECTORY, compute_digest, digest_data, trace_code
from tbpipe.stages.records import SPEC_FILE, JobRecord, JobSpec, RecordStore

log = logging.getLogger(__name__)


class Job:
    """One run of a stage. A stage's `run` receives it if it has a parameter `job`."""

    def __init__(self, spec_directory: Path, paths: Mapping[str, Sequence[Path]], start_time_ns: int) -> None:
        self.spec = JobSpec(**json.loads((spec_directory / SPEC_FILE).read_bytes()))
        self.records = RecordStore(Path(self.spec.work_directory))
        self.extra_output_files: list[Path] = []
        """Files that the stage wrote outside its outputs."""
        self._fingerprint = spec_directory.parent.name
        self._paths = paths
        self._start_time_ns = start_time_ns
        job_id = self.spec.rule, self.spec.wildcards
        self._checkpoint_directory = self.records.work_directory / "checkpoints" / compute_digest(job_id)

    def select_device(self, gpu: bool) -> str:
        """Return the name of the torch device, after waiting for a free GPU."""
        if not gpu:
            return "cpu"
        from tbpipe.networks.devices import select_device

        return str(select_device(gpu, STATE_DIRECTORY / "gpu_locks"))

    def locate_checkpoint(self, name: str) -> Path:
        """Return a path that outlives a failed job, and that differs if its settings, inputs or loaded code do."""
        digest = compute_digest([self._fingerprint, *self._input_digests, *trace_code(self._start_time_ns)])
        self._checkpoint_directory.mkdir(parents=True, exist_ok=True)
        return self._checkpoint_directory / f"{name}.{digest}.pt"

    def run(self, log_path: Path, thread_count: int, tracks_libraries: bool) -> None:
        outputs = self._paths["output"]
        for output in outputs:
            # A kill must not leave the old record beside a new output.
            self.records.remove(output)
            remove_temporary_files(output)
        inputs, user_files = self._input_digests
        add_import_directory(Path())
        run_stage = import_module(f"tbpipe.stages.{self.spec.rule}").run
        arguments = self.spec.arguments | self._bind_paths(annotationlib.get_annotations(run_stage))
        validate_call(config=ConfigDict(arbitrary_types_allowed=True))(run_stage)(**arguments)

        modules, libraries = trace_code(self._start_time_ns)
        output_files = {str(o): sorted(str(file) for file in o.rglob("*") if file.is_file()) for o in outputs}
        output_files[str(outputs[0])] += map(str, self.extra_output_files)
        record = JobRecord(
            rule=self.spec.rule,
            wildcards=self.spec.wildcards,
            fingerprint=self._fingerprint,
            inputs=inputs,
            user_files=user_files,
            modules=modules,
            libraries=libraries if tracks_libraries else {},
            output_files=output_files,
            is_extra=self.spec.is_extra,
            log=str(log_path),
            thread_count=thread_count,
            end_time_s=int(time.time()),
        )
        for output in outputs:
            self.records.write(output, record)
        remove_path(self._checkpoint_directory)

    @cached_property
    def _input_digests(self) -> tuple[dict[str, str | None], dict[str, str | None]]:
        """The digests of other jobs' outputs and of the user's files, from before the stage reads them."""
        paths = [str(path) for name, values in self._paths.items() if name != "output" for path in values]
        records = {path: self.records.read(path) for path in paths if path not in self.spec.user_files}
        return (
            {path: record.digest if record else None for path, record in records.items()},
            {path: digest_data(Path(path)) for path in self.spec.user_files},
        )

    def _bind_paths(self, annotations: Mapping[str, Any]) -> dict[str, Any]:
        """Pass each list of paths as the stage declares it. One that it does not declare only orders the jobs."""
        arguments: dict[str, Any] = {"job": self}
        for name, paths in self._paths.items():
            arguments[name] = paths if annotations.get(name) == list[Path] else next(iter(paths), None)
        return {name: value for name, value in arguments.items() if name in annotations}


@dataclass(frozen=True)
class Allocation:
    """What Snakemake granted a job."""

    thread_count: int
    mem_mb: str
    runtime: str


def run_job(job: Job, log_path: Path, allocation: Allocation, run_id: str, tracks_libraries: bool) -> int:
    """Run `job` with its output in `log_path`, and return the exit status."""
    logging.basicConfig(
        filename=log_path, filemode="w", format="%(asctime)s %(message)s", datefmt="%H:%M:%S", encoding="utf-8"
    )
    logging.raiseExceptions = False  # on a full disk, logging fails too
    logging.captureWarnings(True)
    logging.getLogger("tbpipe").setLevel(logging.INFO)
    name = f"`{job.spec.rule}` ({job.spec.label})"
    log.info("Job %s started with mem_mb=%s, runtime=%s", name, allocation.mem_mb, allocation.runtime)
    log.info("run %s, host %s, %s", run_id, os.uname().nodename, sys.executable)
    try:
        job.run(log_path, allocation.thread_count, tracks_libraries)
    except Exception as error:
        is_expected = isinstance(error, InputError | FloatingPointError)
        if not is_expected:
            log.exception("")
        cause = str(error) if is_expected else f"{type(error).__name__}: {error}"
        message = " ".join([f"Error in {job.spec.rule} ({job.spec.label}): {cause}", *getattr(error, "__notes__", ())])
        log.error("%s", message)
        print(f"\n{message}\n", file=sys.stderr, flush=True)
        return 1
    log.info("finished")
    return 0
