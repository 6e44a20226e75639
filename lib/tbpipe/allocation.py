"""Keeping a process within the threads and the GPU that it was allocated."""

import ctypes
import fcntl
import logging
import os
import sys
import time
from pathlib import Path

log = logging.getLogger(__name__)

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
GPU_POLL_INTERVAL_S = 0.5


def limit_threads(thread_count: int) -> None:
    """Set the size of the thread pools of the libraries that are imported afterwards."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(thread_count)))
    # A thread that busy-waits takes the core from the one that it waits for, once other processes run too.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def reuse_freed_memory() -> None:
    """Stop glibc from returning large arrays to the system. Faulting them in again takes a third of training."""
    if sys.platform == "linux":
        trim_threshold_option = -1
        mmap_max_option = -4
        ctypes.CDLL(None).mallopt(trim_threshold_option, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max_option, 0)


def acquire_gpu(gpu_count: int, lock_directory: Path) -> int:
    """Wait until one of the `gpu_count` visible GPUs has no other job, lock it, and return its index.

    The lock ends with the process. Each Slurm allocation numbers its GPUs from 0, and so has its own locks.
    """
    lock_directory.mkdir(parents=True, exist_ok=True)
    scope = os.environ.get("SLURM_JOB_ID", os.uname().nodename)
    locks = [
        os.open(lock_directory / f"{scope}-{index}", os.O_CREAT | os.O_WRONLY, 0o666) for index in range(gpu_count)
    ]
    log.info("waiting for one of %d GPUs", gpu_count)
    while True:
        for index, lock in enumerate(locks):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            except OSError:
                log.warning("%s does not support locks, so jobs may share GPU %d", lock_directory, index)
            return index
        time.sleep(GPU_POLL_INTERVAL_S)
