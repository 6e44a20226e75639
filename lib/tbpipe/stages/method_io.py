"""What the stages that fit and apply a `Method` share: its data, its context and its final output."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tbpipe.features.tables import FeatureTable
from tbpipe.inputs import Input
from tbpipe.io.arrays import save_json
from tbpipe.methods.base import LearnedInput, Method
from tbpipe.methods.context import Context
from tbpipe.methods.cross_validation import fit_final, list_table_columns, predict_each_scan
from tbpipe.methods.data import InputData, MethodOutput, NestedValues, collate_values, label_columns
from tbpipe.model_selection.nested import Folds, number_folds
from tbpipe.settings import Settings
from tbpipe.stages.job import Job
from tbpipe.stages.storage import (
    FIT_DIRECTORY,
    SUMMARY_FILE,
    list_value_loaders,
    load_nested_fits,
    load_predictions,
    save_curve,
)
from tbpipe.study.targets import Labels, Target


class ScanSet(Settings):
    """The scans that a job fits or applies a method on."""

    name: str
    """The method's name."""
    keys: list[str]
    targets: dict[str, Target]
    first_stage_columns: dict[str, list[str]]
    """The probability columns of each method whose outputs are inputs."""
    gpu: bool

    def load_inputs(self, inputs: Mapping[str, Input], paths: Sequence[Path]) -> InputData:
        """Read `inputs` from the job's input `paths`. The parent directory of each path is named by an input's key."""
        values = {
            name: self.load_input(value, [path for path in paths if path.parent.name == value.key])
            for name, value in inputs.items()
        }
        return InputData(values, len(self.keys))

    def load_input(self, value: Input, directories: Sequence[Path]) -> Any:
        if isinstance(value, MethodOutput):
            (directory,) = directories
            return self.wrap_predictions(load_predictions(directory, value.level), self.get_columns(value))
        return collate_values(list_value_loaders(directories, self.keys))

    def wrap_predictions(self, array: NDArray, columns: Sequence[str] | None) -> Any:
        return label_columns(array, columns)

    def get_columns(self, value: MethodOutput) -> list[str] | None:
        return self.first_stage_columns[value.method] if value.level == "probabilities" else None

    def apply_method(self, method: Method, final_directory: Path, paths: Sequence[Path], job: Job) -> NDArray:
        """Load the saved fit into `method`, and return its outputs for these scans."""
        context = Context(self.targets, self.name, device=job.select_device(self.gpu))
        method.load(final_directory / FIT_DIRECTORY, context)
        inputs = method.get_inputs()
        required = {name: inputs[name] for name in method.list_required_inputs()}
        return predict_each_scan(method, self.load_inputs(required, paths))


class TrainingSet(ScanSet):
    classes: list[list[int]]
    fold_numbers: list[int]
    seed: int

    @property
    def labels(self) -> Labels:
        return Labels(self.targets, np.array(self.classes))

    @property
    def folds(self) -> Folds:
        return number_folds(self.fold_numbers)

    def load_input(self, value: Input, directories: Sequence[Path]) -> Any:
        if isinstance(value, LearnedInput):
            return NestedValues(load_nested_fits(directories, self.folds))
        return super().load_input(value, directories)

    def wrap_predictions(self, array: NDArray, columns: Sequence[str] | None) -> NestedValues:
        return NestedValues(array, columns)

    def create_context(self, job: Job, initial_weights_path: Path | None = None) -> Context:
        return Context(
            self.targets,
            self.name,
            self.seed,
            self.folds,
            device=job.select_device(self.gpu),
            initial_weights_path=initial_weights_path,
            locate_checkpoint=job.locate_checkpoint,
        )


def save_final_fit(method: Method, X: InputData, y: Labels, context: Context, directory: Path) -> None:
    """Fit on all training scans, and write the fit, its curve and its description for the report and the model."""
    fitted = fit_final(method, X, y, context, partial(save_curve, directory))
    (directory / FIT_DIRECTORY).mkdir()
    fitted.save(directory / FIT_DIRECTORY)
    tables = list_table_columns(method, X).items()
    summary = {
        "selection": fitted.describe_selection(),
        "retained_data": fitted.describe_retained_data(),
        "feature_tables": {table.name: columns for table, columns in tables if isinstance(table, FeatureTable)},
    }
    save_json(directory / SUMMARY_FILE, summary)
