"""The specification that a job starts from, and the record that it leaves."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tbpipe.io.files import write_text
from tbpipe.stages.fingerprints import compute_digest

RESULTS_DIRECTORY = Path("results")
SPEC_FILE = "parameters.json"


@dataclass(frozen=True)
class JobSpec:
    """All that a job knows of the study, besides its input files."""

    label: str
    """The shard or method, for messages."""
    arguments: dict[str, Any]
    """The keyword arguments of the stage's `run` that are not paths."""
    user_files: list[str] = field(default_factory=list)
    """The inputs that are not outputs of tbpipe's rules, such as scans."""
    is_extra: bool = False
    """Whether the job belongs to a method of a further config file."""
    rule: str = ""
    wildcards: dict[str, str] = field(default_factory=dict)
    work_directory: str = ""


@dataclass(frozen=True)
class JobRecord:
    """What a finished job's outputs were made from."""

    rule: str
    wildcards: dict[str, str]
    fingerprint: str
    """The digest of its `JobSpec`."""
    inputs: dict[str, str | None]
    """The `digest` of the record of each output of another job that it read."""
    user_files: dict[str, str | None]
    modules: dict[str, str]
    libraries: dict[str, str | None]
    output_files: dict[str, list[str]]
    """The files that belong to each output."""
    is_extra: bool
    log: str
    thread_count: int
    end_time_s: int

    @property
    def digest(self) -> str:
        return compute_digest([self.fingerprint, self.inputs, self.user_files, self.modules, self.libraries])


@dataclass(frozen=True)
class RecordStore:
    """The records of one study, by output path."""

    work_directory: Path

    def get_path(self, output: str | Path) -> Path:
        output = Path(output)
        if output.is_relative_to(self.work_directory):
            return self.work_directory / "records/work" / f"{output.relative_to(self.work_directory)}.json"
        return self.work_directory / "records" / f"{output}.json"

    def read(self, output: str | Path) -> JobRecord | None:
        """Return the record of `output`, or None if no job of this version has completed it."""
        try:
            return JobRecord(**json.loads(self.get_path(output).read_bytes()))
        except FileNotFoundError, ValueError, TypeError:
            return None

    def write(self, output: Path, record: JobRecord) -> None:
        path = self.get_path(output)
        write_text(path, json.dumps(vars(record)))
        os.utime(path, (record.end_time_s,) * 2)

    def remove(self, output: Path) -> None:
        self.get_path(output).unlink(missing_ok=True)

    def was_copied(self, output: str, record: JobRecord) -> bool:
        """Return whether the study was copied without its files' times since `record` was written."""
        return int(self.get_path(output).stat().st_mtime) != record.end_time_s

    def list_results(self) -> Iterator[Path]:
        """Yield the recorded outputs outside the work directory."""
        root = self.work_directory / "records"
        for path in sorted((root / RESULTS_DIRECTORY).rglob("*.json")):
            yield path.relative_to(root).with_suffix("")
