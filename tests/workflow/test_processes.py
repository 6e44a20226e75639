"""The worker processes of `tbpipe check`, `tbpipe measure` and `tbpipe predict`."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import pytest

from tbpipe import InputError
from tbpipe.processes import map_in_processes, map_unordered

BUSY_WORKERS = """
import time
from tbpipe.processes import map_in_processes
for _ in map_in_processes(time.sleep, [0, 0, 600, 600], worker_count=2):
    print("working", flush=True)
"""


def test_results_keep_their_order():
    assert list(map_in_processes(abs, range(0, -30, -1), worker_count=2)) == list(range(30))


def test_a_killed_worker_is_explained():
    with pytest.raises(InputError, match="fewer --cores"):
        list(map_in_processes(os._exit, [1, 1], worker_count=2))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_parent(signal_number):
    with subprocess.Popen([sys.executable, "-c", BUSY_WORKERS], stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "working\n"
        parent.send_signal(signal_number)
        parent.communicate(timeout=60)  # the pipe stays open for as long as a worker lives
    assert parent.returncode == -signal_number


def test_a_killed_worker_fails_only_its_own_item():
    expressions = ["1", "__import__('os')._exit(1)", "3", "4"]
    results = dict(map_unordered(eval, expressions, 2, on_crash=lambda _: "crashed"))
    assert [results[expression] for expression in expressions] == [1, "crashed", 3, 4]


def test_a_slow_item_holds_back_no_other_result():
    with closing(map_unordered(time.sleep, [600, 0, 0], 2, on_crash=lambda _: "crashed")) as results:
        assert [next(results), next(results)] == [(0, None), (0, None)]
