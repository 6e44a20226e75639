"""Handling of the signals that interrupt a run."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    """One of `TERMINATION_SIGNALS` was received."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raise `Interrupted` in the block for each of `TERMINATION_SIGNALS`, so that cleanup code runs."""

    def raise_interrupted(signal_number: int) -> None:
        raise Interrupted(signal_number)

    with _handle_signals(TERMINATION_SIGNALS, raise_interrupted):
        yield


@contextmanager
def defer_termination() -> Iterator[None]:
    """Deliver `TERMINATION_SIGNALS` only after the block, which therefore runs to its end."""
    received: list[int] = []
    try:
        with _handle_signals(TERMINATION_SIGNALS, received.append):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _handle_signals(signal_numbers: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Install `handler` for the block. Signals that are ignored, as under nohup, stay ignored."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, lambda number, _: handler(number))
        for number in signal_numbers
        if is_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
