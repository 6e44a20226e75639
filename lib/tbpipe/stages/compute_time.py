"""Each method's compute time, from the files that the rules' `benchmark` directives wrote."""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from tbpipe.reporting.comparison import ComputeTime
from tbpipe.stages.records import JobRecord, RecordStore


def collect_compute_times(records: RecordStore, outputs: Mapping[str, Sequence[Path]]) -> list[ComputeTime]:
    """Return the time of every job that leads to the `outputs` of each method."""
    records_by_log: dict[str, JobRecord] = {}
    methods_by_log = defaultdict(set)
    for method, paths in outputs.items():
        pending = set(map(str, paths))
        visited = set()
        while pending:
            visited.add(path := pending.pop())
            if (record := records.read(path)) and record.rule != "phantom":
                records_by_log[record.log] = record
                methods_by_log[record.log].add(method)
                pending |= record.inputs.keys() - visited
    times = []
    for log, record in sorted(records_by_log.items()):
        seconds = _read_seconds(Path(log.replace("/logs/", "/benchmarks/", 1)).with_suffix(".tsv"))
        core_seconds = (seconds or 0) * record.thread_count
        methods = sorted(methods_by_log[log])
        times.append(ComputeTime(methods, record.wildcards.get("method"), core_seconds, int(seconds is None)))
    return times


def _read_seconds(path: Path) -> float | None:
    if not path.exists():
        return None
    with path.open(encoding="utf-8", newline="") as file:
        return float(next(csv.DictReader(file, delimiter="\t"))["s"])
