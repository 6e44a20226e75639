"""What the terminal shows when a run ends. On a cluster, the jobs' own output never gets there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tbpipe.stages.conda import RUN_VARIABLE
from tbpipe.stages.records import RESULTS_DIRECTORY

LOG_DIRECTORY = RESULTS_DIRECTORY / "logs"
MAX_LISTED_FAILURES = 10
_START = re.compile(r"\S+ (Job .*) started with mem_mb=(\S+), runtime=(\S+)\n\S+ run (\w*),")
_ERROR = re.compile(r"^[\d:]{8} (Error in .*)", re.MULTILINE | re.DOTALL)


def format_failures() -> str:
    """Describe each job of this run that failed or was killed."""
    failures = list(_describe_failures())
    if len(failures) > MAX_LISTED_FAILURES:
        failures[MAX_LISTED_FAILURES:] = [f"{len(failures) - MAX_LISTED_FAILURES} more jobs failed."]
    return "".join(f"\n{failure}\n" for failure in failures)


def format_results(warnings_path: str, leaderboard_path: str, report_path: str) -> str:
    """Return the QC warnings, the leaderboard and the report's path, as far as this run has produced them."""
    from tbpipe.reporting.terminal import format_leaderboard, format_qc_warnings

    finished = {rule for rule in ("check", "leaderboard", "report") if _read_log(LOG_DIRECTORY / f"{rule}.log")}
    sections = []
    if finished:
        sections.append(format_qc_warnings(Path(warnings_path)))
    if finished - {"check"} and Path(leaderboard_path).exists():
        sections.append(f"{format_leaderboard(Path(leaderboard_path))}\n")
    if "report" in finished:
        sections.append(f"\nThe report is {Path(report_path).resolve()}\n")
    return "".join(sections)


def _describe_failures() -> Iterator[str]:
    for path in sorted(LOG_DIRECTORY.rglob("*.log")):
        if start := _read_log(path):
            if error := _ERROR.search(start.string):
                yield f"{error[1].strip()}\n  log: {path}"
            elif not start.string.endswith(" finished\n"):
                job, mem_mb, runtime, _ = start.groups()
                yield (
                    f"{job} ended without an error in its log. It may have exceeded mem_mb={mem_mb} or "
                    f"runtime={runtime}, or the disk may be full.\n  log: {path}"
                )


def _read_log(path: Path) -> re.Match[str] | None:
    """Match the header of a log, if a job of this run wrote it."""
    start = _START.match(path.read_text(encoding="utf-8", errors="replace")) if path.exists() else None
    return start if start and start[4] == os.environ.get(RUN_VARIABLE) else None
