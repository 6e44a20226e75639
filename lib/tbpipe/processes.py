"""Worker processes for the commands that go through many scans.

Not joblib's: they outlive the call and a killed parent, and are restarted as leaking once they hold a large scan.
"""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait

from tbpipe.allocation import limit_threads, reuse_freed_memory
from tbpipe.errors import InputError


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """As `map`. The workers share out the machine's cores, and end with the iteration or with this process."""
    if worker_count < 2:
        yield from map(function, items)
        return
    pool = _create_pool(worker_count, worker_count)
    try:
        yield from pool.map(function, items, buffersize=4 * worker_count)
    except BrokenExecutor:
        raise InputError(
            f"One of {worker_count} worker processes was killed, probably for lack of memory. "
            "Run again with fewer --cores."
        ) from None
    finally:
        pool.terminate_workers()


def map_unordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int, on_crash: Callable[[Item], Result]
) -> Generator[tuple[Item, Result]]:
    """Yield each item with `function(item)` as soon as that is complete.

    If a worker is killed, its item gets `on_crash(item)` and a new worker takes over. With a `worker_count` below 2,
    `function` runs in this process.
    """
    if worker_count < 2:
        yield from ((item, function(item)) for item in items)
        return
    queue = deque(items)
    # A killed process breaks its whole pool, so each worker has its own.
    pools = [_create_pool(1, worker_count) for _ in range(worker_count)]
    running: dict[Future[Result], tuple[int, Item]] = {}

    def submit_next(pool_index: int) -> None:
        if queue:
            try:
                future = _submit_without_sigint(pools[pool_index], function, queue[0])
            except BrokenExecutor:
                pools[pool_index] = _create_pool(1, worker_count)
                future = _submit_without_sigint(pools[pool_index], function, queue[0])
            running[future] = pool_index, queue.popleft()

    try:
        for pool_index in range(worker_count):
            submit_next(pool_index)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pool_index, item = running.pop(future)
                submit_next(pool_index)
                yield item, on_crash(item) if isinstance(future.exception(), BrokenExecutor) else future.result()
    finally:
        for pool in pools:
            pool.terminate_workers()


def _create_pool(process_count: int, total_worker_count: int) -> ProcessPoolExecutor:
    thread_count = max((os.process_cpu_count() or 1) // total_worker_count, 1)
    return ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"), _start_worker, (thread_count,))


def _submit_without_sigint[Item, Result](
    pool: ProcessPoolExecutor, function: Callable[[Item], Result], item: Item
) -> Future[Result]:
    """A new worker inherits the signal mask, so Ctrl-C cannot end it with a traceback before `_start_worker` runs."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return pool.submit(function, item)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _start_worker(threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends the workers
    threading.Thread(target=_end_with_parent, daemon=True).start()
    limit_threads(threads)
    reuse_freed_memory()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
