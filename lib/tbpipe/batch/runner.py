"""The loop over scans that `tbpipe measure` and `tbpipe predict` share."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from tbpipe.batch.outputs import UserFileError
from tbpipe.batch.record import Outcome, Record
from tbpipe.batch.signals import defer_termination
from tbpipe.batch.store import ResultStore
from tbpipe.batch.tasks import ScanResult, Task, make_failure
from tbpipe.errors import InputError
from tbpipe.processes import map_unordered

type ProgressCallback = Callable[[Sequence[Outcome], int], object]
"""Receives the outcomes so far, in the order of completion, and the number of scans."""

MAX_TABLE_TIME_FRACTION = 0.02
"""The tables are rewritten during the run, for the case of SIGKILL, but for at most this fraction of the time."""


def run_tasks(
    tasks: Sequence[Task],
    process_scan: Callable[[Task], ScanResult],
    worker_count: int,
    store: ResultStore,
    on_progress: ProgressCallback | None,
) -> Record:
    """Process every task and save its result. However the loop ends, the tables hold the finished scans."""
    outcomes: list[Outcome] = []
    written_count = 0
    next_write_time = 0.0
    if on_progress:
        on_progress(outcomes, len(tasks))
    try:
        with closing(_iterate_results(tasks, process_scan, worker_count)) as results:
            for task, result in results:
                with defer_termination():
                    outcomes.append(_save_result(store, task, result))
                    if (start_time := time.monotonic()) >= next_write_time:
                        store.write_tables()
                        written_count = len(outcomes)
                        next_write_time = start_time + (time.monotonic() - start_time) / MAX_TABLE_TIME_FRACTION
                    if on_progress:
                        on_progress(outcomes, len(tasks))
    finally:
        with defer_termination():
            if len(outcomes) > written_count:
                store.write_tables()
    outcomes_by_id = {outcome.scan: outcome for outcome in outcomes}
    return store.make_record([outcomes_by_id[task.outcome.scan] for task in tasks])


def _iterate_results(
    tasks: Sequence[Task], process_scan: Callable[[Task], ScanResult], worker_count: int
) -> Generator[tuple[Task, ScanResult]]:
    yield from ((task, ScanResult(task.outcome)) for task in tasks if task.outcome.error)
    readable_tasks = [task for task in tasks if not task.outcome.error]
    yield from map_unordered(process_scan, readable_tasks, min(worker_count, len(readable_tasks)), _describe_crash)


def _describe_crash(task: Task) -> ScanResult:
    message = f"{task.image}: its worker process was killed, probably for lack of memory. Run it with fewer --cores."
    return make_failure(task, InputError(message))


def _save_result(store: ResultStore, task: Task, result: ScanResult) -> Outcome:
    try:
        store.save_result(result)
    except UserFileError as error:
        # The user has edited one of this scan's files since the run began.
        result = make_failure(task, error)
        store.save_result(result)
    return result.outcome
