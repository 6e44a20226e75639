"""The files in which stages pass per-scan values and predictions to each other."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tbpipe.io.arrays import load_json, open_memmap, save_array, save_json
from tbpipe.model_selection.nested import Folds, get_fit_name, nest_first_stage

METRICS_SUFFIX = ".json"
PREVIEW_SUFFIX = ".jpg"
CURVE_SUFFIX = ".curve.json"
RECONSTRUCTIONS_FILE = "reconstructions.npz"
FIT_DIRECTORY = "fit"
"""In the output of a final fit, what `Method.save` wrote."""
SUMMARY_FILE = "summary.json"


def save_value(directory: Path, key: str, value: Any) -> None:
    """Write one scan's value of a `ScanInput`: a feature row as JSON, an array as ``.npy``."""
    if isinstance(value, Mapping):
        row = {name: v if v is None or isinstance(v, str) else float(v) for name, v in value.items()}
        save_json(directory / f"{key}.json", row)
    else:
        save_array(directory / f"{key}.npy", value)


def load_value(path: Path) -> Any:
    return load_json(path) if path.suffix == ".json" else open_memmap(path)


def find_scan_files(directories: Iterable[Path], keys: Sequence[str], suffixes: Sequence[str]) -> list[Path]:
    """Return the file of each scan in `keys`, from the output `directories` of its shards."""
    paths = {path.stem: path for directory in directories for path in directory.iterdir() if path.suffix in suffixes}
    return [paths[key] for key in keys]


def list_value_loaders(directories: Iterable[Path], keys: Sequence[str]) -> list[partial[Any]]:
    """Return, for each scan in `keys`, a function that reads what `save_value` wrote."""
    return [partial(load_value, path) for path in find_scan_files(directories, keys, (".npy", ".json"))]


def load_nested_fits(directories: Iterable[Path], folds: Folds) -> NDArray:
    """Build a nested array from the ``FIT.npy`` files that the jobs of one cross-validation wrote."""
    paths = {path.stem: path for directory in directories for path in directory.glob("*.npy")}
    return nest_first_stage(folds, lambda held_out: np.load(paths[get_fit_name(held_out)]))


def save_predictions(directory: Path, outputs: NDArray, probabilities: NDArray) -> None:
    """Write a method's predictions, under the names of the levels of `MethodOutput`."""
    save_array(directory / "outputs.npy", outputs)
    save_array(directory / "probabilities.npy", probabilities)


def load_predictions(directory: Path, level: str = "probabilities") -> NDArray:
    return np.load(directory / f"{level}.npy")


def save_curve(directory: Path, fit_name: str, curve: list[dict[str, float]]) -> None:
    save_json(directory / f"{fit_name}{CURVE_SUFFIX}", curve)
