"""Applying fitted methods to one new scan, each after those that it learns from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.inputs import ArtifactStore, Case, Input, ScanInput
from tbpipe.methods.base import Method
from tbpipe.methods.cross_validation import compute_probabilities, predict_each_scan
from tbpipe.methods.data import InputData, MethodOutput, collate_values, label_columns
from tbpipe.study.targets import Targets, get_probability_columns


@dataclass(frozen=True, eq=False)
class FittedMethod:
    method: Method
    targets: Targets
    artifacts: ArtifactStore
    table_columns: Mapping[ScanInput, Sequence[str]]
    """The columns that each table of the user's had in training."""


class CasePredictor:
    """Computes only the inputs and outputs that a requested method needs, and each once. Methods go by name."""

    def __init__(self, case: Case, get_method: Callable[[str], FittedMethod]) -> None:
        self.case = case
        self.get_method = get_method
        self._outputs: dict[str, NDArray] = {}

    def compute_inputs(self, name: str) -> InputData:
        fitted = self.get_method(name)
        inputs = fitted.method.get_inputs()
        values = {}
        for key in fitted.method.list_required_inputs():
            value = inputs[key]
            values[key] = self._compute_input(value, fitted.artifacts)
            if isinstance(value, ScanInput) and value in fitted.table_columns:
                required = fitted.method.list_required_columns(key)
                columns = list(fitted.table_columns[value] if required is None else required)
                if absent := [column for column in columns if column not in values[key]]:
                    raise InputError(f"The features '{key}' lack the column '{absent[0]}', which training had.")
                values[key] = values[key][columns]
        return InputData(values, scan_count=1)

    def predict_outputs(self, name: str) -> NDArray:
        """Return the method's `predict_outputs`, with a leading axis of length 1."""
        if name not in self._outputs:
            self._outputs[name] = predict_each_scan(self.get_method(name).method, self.compute_inputs(name))
        return self._outputs[name]

    def predict_proba(self, name: str) -> NDArray[np.float32]:
        """Return one probability per column."""
        fitted = self.get_method(name)
        return compute_probabilities(fitted.method, self.predict_outputs(name), fitted.targets)[0]

    def _compute_input(self, value: Input, artifacts: ArtifactStore) -> Any:
        if isinstance(value, ScanInput):
            return collate_values([lambda: self.case.get_value(value, artifacts)])
        assert isinstance(value, MethodOutput), f"{type(value).__name__} exists only in training"
        if value.level == "outputs":
            return self.predict_outputs(value.method)
        columns = get_probability_columns(self.get_method(value.method).targets)
        return label_columns(self.predict_proba(value.method)[None], columns)
