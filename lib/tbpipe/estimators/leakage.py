"""A check that no label reaches its own prediction."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tbpipe.datasets.demo import generate_patient, write_phantom
from tbpipe.estimators.classifier import MethodSpec, ScanClassifier, Scans
from tbpipe.estimators.dataset import ScanDataset
from tbpipe.study.targets import UNKNOWN, Labels

PHANTOM_COUNT = 12
WORKER_SOURCE = """
import pickle, sys
sys.path[:] = sys.argv[2:]
with open(sys.argv[1], "r+b") as file:
    classifier, *arguments = pickle.load(file)
    try:
        training = classifier.prepare_training(*arguments)
        result = training.cross_validate(training.name)
    except Exception as error:
        result = error
    file.seek(0)
    pickle.dump(result, file)
"""


class LabelLeakageError(AssertionError):
    """A method's predictions for a fold depend on that fold's labels, or the check could not show that they do not."""


def check_label_leakage(
    method: MethodSpec,
    scans: Scans | None = None,
    labels: Labels | Any = None,
    folds: int | ArrayLike = 3,
    first_stages: Mapping[str, MethodSpec] | None = None,
) -> None:
    """Check that changing one fold's labels leaves a method's predictions for that fold identical.

    The method is cross-validated two or three times, each in a new process. The check finds state that outlives a fit,
    such as a cache or a class attribute, and an invalid `cross_validate`. It cannot find labels that reach the method
    by another route, such as a feature table that was computed from them.

    Parameters
    ----------
    method, first_stages
        As for `ScanClassifier`, with the preset "quick".
    scans, labels, folds : optional
        As for `ScanClassifier.cross_validate`. By default, 12 synthetic chests with metadata and two targets.

    Raises
    ------
    LabelLeakageError
        If the predictions change, if they differ between identical runs, or if they depend on no label at all.
    """
    with TemporaryDirectory(prefix="tbpipe-") as directory:
        if scans is None:
            scans, labels = _generate_phantoms(Path(directory))
        classifier = ScanClassifier(method, "quick", first_stages)
        training = classifier.prepare_training(scans, labels, folds)

        def cross_validate(y: Labels) -> NDArray[np.float32]:
            return _cross_validate_in_subprocess((classifier, training.dataset, y, training.folds), Path(directory))

        # The last fold, since the first fits train on it and so could pass its labels on.
        fold = training.folds.max()
        before = cross_validate(training.labels)
        after = cross_validate(_change_labels(training.labels, training.folds == fold))
        # That slice has the fold's own predictions, and the inner ones that later stages learn from.
        if not np.array_equal(before[fold], after[fold]):
            if np.array_equal(before, cross_validate(training.labels)):
                difference = np.abs(before - after)[fold].max()
                raise LabelLeakageError(
                    f"Changing a fold's labels changed its predictions by up to {difference:.3g}. "
                    "Look for state that outlives a fit, such as a cache or a class attribute."
                )
            raise LabelLeakageError(
                "The predictions differ between two runs on the same labels. "
                "Seed every random generator with `context.seed`."
            )
        if np.array_equal(before, after):
            raise LabelLeakageError(
                "No prediction depends on the changed labels, so the check shows nothing. The method must learn from "
                "the `y` that `fit` receives, and from no other source of labels."
            )


def _cross_validate_in_subprocess(arguments: tuple[Any, ...], directory: Path) -> NDArray[np.float32]:
    """In one process, a cache that leaks labels would keep those of the first run, and hide the change."""
    path = directory / "exchange.pickle"
    # cloudpickle also transfers a class that is defined in a script or a notebook.
    path.write_bytes(cloudpickle.dumps(arguments))
    subprocess.run([sys.executable, "-c", WORKER_SOURCE, path, *sys.path], check=True)
    result = cloudpickle.loads(path.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _change_labels(labels: Labels, row_mask: np.ndarray) -> Labels:
    """Move each known label of the rows `row_mask` to a class with another value in the probability columns."""
    classes = labels.classes.copy()
    for column, target in zip(classes.T, labels.targets.values(), strict=True):
        membership = target.membership
        other_classes = (membership[:, None] != membership).any(axis=-1).argmax(axis=1)
        rows = row_mask & (column != UNKNOWN)
        column[rows] = other_classes[column[rows]]
    return Labels(labels.targets, classes)


def _generate_phantoms(directory: Path) -> tuple[ScanDataset, pd.DataFrame]:
    images = [directory / f"{number}.nii.gz" for number in range(PHANTOM_COUNT)]
    masks = [directory / f"{number}_mask.nii.gz" for number in range(PHANTOM_COUNT)]
    for number in range(PHANTOM_COUNT):
        write_phantom(number, images[number], masks[number])
    patients = [generate_patient(number) for number in range(PHANTOM_COUNT)]
    dataset = ScanDataset(images, masks, metadata=pd.DataFrame([patient.metadata for patient in patients]))
    return dataset, pd.DataFrame([patient.labels for patient in patients])[["caverns", "pleurisy"]]
