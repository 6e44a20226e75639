"""The terminal output of `tbpipe measure` and `tbpipe predict`, during and after a run."""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer

from tbpipe.allocation import reuse_freed_memory
from tbpipe.batch.record import Outcome, Record
from tbpipe.batch.runner import ProgressCallback
from tbpipe.batch.signals import Interrupted, raise_on_termination
from tbpipe.cli.terminal import create_progress_bar, print_lines
from tbpipe.imaging.qc.flags import format_qc_flags
from tbpipe.study.ids import format_names

MAX_LISTED_FLAGGED_SCANS = 20


@contextmanager
def track_run(description: str, output_directory: Path) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar on a terminal, and elsewhere prints a line per scan.

    After a termination signal, print what was saved and exit with 128 plus the signal's number.
    """
    reuse_freed_memory()
    logging.getLogger("tbpipe.batch").handlers = [_WarningHandler()]
    finished: Sequence[Outcome] = ()
    bar = create_progress_bar()
    bar_task = bar.add_task(description, total=None)

    def show_progress(outcomes: Sequence[Outcome], scan_count: int) -> None:
        nonlocal finished
        finished = outcomes
        bar.update(bar_task, completed=len(outcomes), total=scan_count)
        if bar.disable and outcomes:
            print_lines(f"[{len(outcomes)}/{scan_count}] {outcomes[-1].scan}: {_describe_status(outcomes[-1])}")
        elif bar.disable:
            print_lines(f"{description} {scan_count} scan{'s' * (scan_count != 1)}")
        sys.stdout.flush()

    try:
        with raise_on_termination(), bar:
            yield show_progress
    except Interrupted as interruption:
        _print_issues(finished)
        saved_count = sum(not outcome.error for outcome in finished)
        print_lines(
            f"Interrupted. Finished scans: {saved_count}." + f" They are in {output_directory}." * (saved_count > 0)
        )
        raise typer.Exit(128 + interruption.signal_number) from None


def report_results(record: Record, verb: str, table_path: Path) -> None:
    """Print the flags, warnings and errors, and where the outputs are. Exit with 1 if a scan failed."""
    _print_issues(record.scans)
    reports = [outcome.report for outcome in record.scans if outcome.report]
    method = f" with {record.method}" if record.method else ""
    print_lines(f"{verb} {len(reports)} of {len(record.scans)} scans{method}: {table_path}")
    if len(reports) == 1:
        print_lines(f"The CT report is {table_path.parent / reports[0]}")
    elif reports:
        print_lines(f"Each scan's CT report is in {table_path.parent}")
    if record.failures:
        raise typer.Exit(1)


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_lines(f"Warning: {record.getMessage()}")


def _describe_status(outcome: Outcome) -> str:
    if outcome.error:
        return "failed"
    return f"flagged {format_qc_flags(outcome.qc_flags)}" if outcome.qc_flags else "done"


def _print_issues(outcomes: Sequence[Outcome]) -> None:
    """Print each remedy and each shared warning once. Errors come last, where they stay on the screen."""
    flag_messages = defaultdict(list)
    scans_by_warning = defaultdict(list)
    for outcome in outcomes:
        for flag in outcome.qc_flags:
            flag_messages[flag.name, flag.remedy].append(f"  {outcome.scan}: {flag.message}")
        for warning in outcome.warnings:
            scans_by_warning[warning].append(outcome.scan)
    for (name, remedy), messages in flag_messages.items():
        print_lines(f"QC flag {name}:", *messages[:MAX_LISTED_FLAGGED_SCANS])
        if (omitted_count := len(messages) - MAX_LISTED_FLAGGED_SCANS) > 0:
            print_lines(f"  and {omitted_count} more: see the column qc_flags of measurements.csv.")
        print_lines(f"  What to do: {remedy}")
    print_lines(*(f"Warning: {format_names(scan_ids, 3)}: {warning}" for warning, scan_ids in scans_by_warning.items()))
    print_lines(*(f"Error: {outcome.error}" for outcome in outcomes if outcome.error))
