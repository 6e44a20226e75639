"""Gather a network's outputs from its fits or its test shards, and pool them into probabilities."""

import shutil
from pathlib import Path

import numpy as np

from tbpipe.io.files import create_directory_atomically
from tbpipe.methods.base import Method
from tbpipe.methods.cross_validation import compute_probabilities
from tbpipe.methods.data import LazyArrays
from tbpipe.model_selection.nested import number_folds
from tbpipe.plugins import Polymorphic
from tbpipe.stages.storage import CURVE_SUFFIX, list_value_loaders, load_nested_fits, save_predictions
from tbpipe.study.targets import Target


def run(
    method: Polymorphic[Method],
    targets: dict[str, Target],
    outputs: list[Path],
    output: Path,
    fold_numbers: list[int] | None = None,
    keys: list[str] | None = None,
) -> None:
    """Cross-validation has `fold_numbers`, and the test set has `keys`."""
    if fold_numbers:
        values = load_nested_fits(outputs, number_folds(fold_numbers))
    else:
        values = np.asarray(LazyArrays(list_value_loaders(outputs, keys or [])))
    with create_directory_atomically(output) as directory:
        save_predictions(directory, values, compute_probabilities(method, values, targets, nested=bool(fold_numbers)))
        for curve_path in (path for source in outputs for path in source.glob(f"*{CURVE_SUFFIX}")):
            shutil.copyfile(curve_path, directory / curve_path.name)
