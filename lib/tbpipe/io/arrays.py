"""Reading and atomic writing of arrays and JSON values."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tbpipe.io.files import write_atomically, write_text


def save_array(path: Path, array: NDArray) -> None:
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, array, allow_pickle=False)


def save_arrays(path: Path, **arrays: Any) -> None:
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, **arrays)


def load_arrays(path: Path) -> dict[str, NDArray]:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def open_memmap(path: Path) -> NDArray:
    """Map a ``.npy`` file read-only, so that memory use does not grow with the cohort."""
    return np.load(path, mmap_mode="r")


def save_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value))


def load_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
