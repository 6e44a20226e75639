"""Deciding which jobs are outdated, from their records and not from file times.

Snakemake does not notice an edited module, an upgraded library, a replaced file with an old time, or a file that is
missing from an output directory. So each job has a directory of parameters as an input, which is ancient while the
job's record is current, and newer than its outputs once it is not. Nothing under ``results/`` is written.
"""

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydantic_core import to_json

from tbpipe.io.files import remove_path, write_text
from tbpipe.stages.fingerprints import STATE_DIRECTORY, digest_data, digest_module, get_library_version
from tbpipe.stages.records import SPEC_FILE, JobRecord, RecordStore
from tbpipe.workflow.parameters import SPECIFIERS
from tbpipe.workflow.study import Study

SPEC_DIRECTORY = STATE_DIRECTORY / "jobs"
SPEC_LIFETIME_S = 60 * 24 * 3600

Wildcards = tuple[tuple[str, str], ...]


class ChangeTracker:
    """`mark_ancient` is Snakemake's `ancient`."""

    def __init__(self, study: Study, mark_ancient: Callable[[str], str]) -> None:
        self._study = study
        self._mark_ancient = mark_ancient
        self._records = RecordStore(study.work_directory)
        self._read_record = cache(self._records.read)
        self._digest_data = cache(lambda path: digest_data(Path(path)))
        self._serialize_spec = cache(self._serialize_spec_uncached)
        self._is_current = cache(self._is_current_uncached)
        self._is_settled = cache(self._is_settled_uncached)
        _remove_expired_specs()

    def write_parameters(self, rule: str, wildcards: Mapping[str, str], outputs: Sequence[str]) -> str:
        """Write a job's parameters, and return their directory as an input that reruns the job if it is outdated."""
        fingerprint, text = self._serialize_spec(rule, tuple(sorted(wildcards.items())))
        # A directory, since Snakemake ignores the time of a small file whose checksum it has seen. It has a parent of
        # its own, since Snakemake lists a parent once and takes what appears there later for missing.
        directory = SPEC_DIRECTORY / fingerprint / "parameters"
        if not (directory / SPEC_FILE).exists():
            write_text(directory / SPEC_FILE, text)
        if all(self._is_current(output, rule) for output in outputs):
            return self._mark_ancient(str(directory))
        output_times = [path.stat().st_mtime for path in _list_dated_paths(outputs)]
        os.utime(directory)
        if output_times and max(output_times) >= directory.stat().st_mtime:
            os.utime(directory, (max(output_times) + 1,) * 2)
        return str(directory)

    def mark_output(self, output: str) -> str:
        """Return another job's output as an input. In a study that `cp -r` copied, its time means nothing."""
        record = self._read_record(output)
        if record and self._records.was_copied(output, record) and self._is_settled(output):
            return self._mark_ancient(output)
        return output

    def mark_user_files(self, paths: Sequence[str], lungs_output: str) -> list[str]:
        """Return scans or masks as inputs. One that was only touched since `lungs_output` was made is ancient."""
        record = self._read_record(lungs_output)

        def was_only_touched(path: str) -> bool:
            return (
                record is not None
                and not _may_be_generated(path)
                and record.user_files.get(path, "") == self._digest_data(path) is not None
                and Path(path).stat().st_mtime > record.end_time_s
            )

        return [self._mark_ancient(path) if was_only_touched(path) else path for path in drop_wildcard_paths(paths)]

    def _serialize_spec_uncached(self, rule: str, wildcards: Wildcards) -> tuple[str, str]:
        spec = SPECIFIERS[rule](self._study, **dict(wildcards))
        spec = replace(spec, rule=rule, wildcards=dict(wildcards), work_directory=str(self._study.work_directory))
        content = to_json(vars(spec))
        return hashlib.sha256(content).hexdigest()[:20], content.decode()

    def _is_current_uncached(self, output: str, rule: str | None = None) -> bool:
        """Return whether `output` was made from the present parameters, code, libraries and inputs, and is whole."""
        record = self._read_record(output)
        return (
            record is not None
            and rule in (None, record.rule)
            and record.fingerprint == self._serialize_spec(record.rule, tuple(sorted(record.wildcards.items())))[0]
            and all(digest_module(location) == digest for location, digest in record.modules.items())
            and all(get_library_version(name) == version for name, version in record.libraries.items())
            and all(self._digest_data(path) == digest for path, digest in record.user_files.items())
            and all(self._get_record_digest(path) == digest for path, digest in record.inputs.items())
            and _is_whole(output, record)
        )

    def _is_settled_uncached(self, output: str) -> bool:
        """Return whether no job that leads to `output` can run. An ancient input would hide it from later jobs."""
        record = self._read_record(output)
        return (
            record is not None
            and self._is_current(output, None)
            and not any(map(_may_be_generated, record.user_files))
            and all(map(self._is_settled, record.inputs))
        )

    def _get_record_digest(self, output: str) -> str | None:
        record = self._read_record(output)
        return record.digest if record else None


def drop_wildcard_paths(paths: Sequence[str]) -> list[str]:
    """Omit paths in which Snakemake would see a wildcard. A job's record tracks those files all the same."""
    return [path for path in paths if "{" not in path]


def _may_be_generated(path: str) -> bool:
    """A file within the study may be the output of a user's rule, which only Snakemake's own checks can follow."""
    return not Path(path).is_absolute() and Path(path).parts[:1] != ("..",)


def _is_whole(output: str, record: JobRecord) -> bool:
    """An output that was deleted as a whole is Snakemake's to restore, once another job needs it."""
    return not Path(output).exists() or all(map(os.path.lexists, record.output_files[output]))


def _list_dated_paths(outputs: Sequence[str]) -> list[Path]:
    """Return the paths by which Snakemake may date `outputs`: for a directory, a hidden file in it."""
    paths = [path for path in map(Path, outputs) if path.exists()]
    return [*paths, *(hidden for path in paths for hidden in path.glob(".*"))]


def _remove_expired_specs() -> None:
    for directory in SPEC_DIRECTORY.glob("*/*"):
        if directory.stat().st_mtime < time.time() - SPEC_LIFETIME_S:
            remove_path(directory.parent)
