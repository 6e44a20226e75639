"""The options, the timer and the result row that all comparisons share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple


class Setup(NamedTuple):
    scan_path: Path | None
    gpu: bool


class Timing(NamedTuple):
    seconds: float
    result: Any


@dataclass(frozen=True)
class Row:
    workload: str
    peer: str
    peer_s: float
    tbpipe_s: float
    agreement: str
    agrees: bool

    def __str__(self) -> str:
        times = (f"{s:.3g} s" if s >= 0.1 else f"{1000 * s:.3g} ms" for s in (self.peer_s, self.tbpipe_s))
        agreement = self.agreement if self.agrees else f"**no:** {self.agreement}"
        ratio = self.peer_s / self.tbpipe_s
        return f"| {self.workload} | {self.peer} | {' | '.join(times)} | {ratio:.1f} | {agreement} |"


@contextmanager
def allow_tf32() -> Iterator[None]:
    """Restore torch's default of TF32 convolutions for a peer's training. `select_device` disables them."""
    import torch

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        yield


def time_interleaved(*functions: Callable[[], Any], round_count: int = 5) -> list[Timing]:
    """Return each function's median time and last result. Calls alternate, so background load affects all equally."""
    rounds = [[_time_call(function) for function in functions] for _ in range(round_count)]
    return [Timing(median(run.seconds for run in runs), runs[-1].result) for runs in zip(*rounds, strict=True)]


def _time_call(function: Callable[[], Any]) -> Timing:
    start_time = time.perf_counter()
    result = function()
    return Timing(time.perf_counter() - start_time, result)
