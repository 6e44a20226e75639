"""The labels and predictions that the leaderboard and the report score."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tbpipe.io.tables import Row, read_table
from tbpipe.model_selection.nested import number_folds
from tbpipe.reporting.decisions import predict_labels, predict_labels_out_of_fold
from tbpipe.reporting.evaluation import CV, Evaluation, ScoredScans
from tbpipe.settings import Settings
from tbpipe.stages.storage import load_predictions
from tbpipe.study.targets import UNKNOWN, Labels, Target


class LabeledScan(Settings):
    scan: str
    patient: str
    fold: int | None
    classes: list[int]


class Scoring(Settings):
    targets: dict[str, Target]
    training: list[LabeledScan]
    test: list[LabeledScan]
    columns: dict[str, list[str]]
    """The probability columns of each method."""
    resamples: int
    seed: int
    synthetic: bool

    def evaluate_methods(self, table_paths: Sequence[Path], cv_directories: Sequence[Path]) -> list[Evaluation]:
        """Score cross-validation, and the test set if it has labels. The paths are in the order of `columns`."""
        labels = self._collect_labels(self.training)
        folds = number_folds([scan.fold or 0 for scan in self.training])
        cv_predictions = {}
        test_predictions = {}
        for (name, columns), path, directory in zip(self.columns.items(), table_paths, cv_directories, strict=True):
            rows = {row["scan"]: row for row in read_table(path, ["scan"]).rows}
            out_of_fold = _collect_columns([rows[scan.scan] for scan in self.training], columns)
            test = _collect_columns([rows[scan.scan] for scan in self.test], columns)
            # The table has what is scored. The nested array adds the inner predictions, for the thresholds.
            nested = dict(zip(columns, np.moveaxis(load_predictions(directory), -1, 0), strict=True))
            for column, values in nested.items():
                values[folds, np.arange(len(folds))] = out_of_fold[column]
            cv_predictions[name] = predict_labels_out_of_fold(nested, labels, folds)
            test_predictions[name] = predict_labels(test, out_of_fold, labels)
        sets = [(ScoredScans(CV, *_collect_ids(self.training), labels, folds), cv_predictions)]
        test_labels = self._collect_labels(self.test)
        if np.any(test_labels.classes != UNKNOWN):
            sets.append((ScoredScans("test", *_collect_ids(self.test), test_labels), test_predictions))
        return [Evaluation(scans, predictions, self.resamples, self.seed) for scans, predictions in sets]

    def _collect_labels(self, scans: list[LabeledScan]) -> Labels:
        classes = np.array([scan.classes for scan in scans], dtype=np.int64)
        return Labels(self.targets, classes.reshape(len(scans), len(self.targets)))


def _collect_columns(rows: Sequence[Row], columns: Sequence[str]) -> dict[str, NDArray[np.float32]]:
    return {column: np.array([row[column] for row in rows], dtype=np.float32) for column in columns}


def _collect_ids(scans: list[LabeledScan]) -> tuple[list[str], list[str]]:
    return [scan.scan for scan in scans], [scan.patient for scan in scans]
