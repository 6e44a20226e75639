"""Computing the inputs and the fits of a few methods in one process, as the rules do in many."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tbpipe.estimators.dataset import ScanDataset
from tbpipe.inputs import Artifact, ArtifactStore, ScanInput
from tbpipe.methods.base import LearnedInput, Method
from tbpipe.methods.context import Context
from tbpipe.methods.cross_validation import compute_probabilities, fit_final, ignore_curve, list_table_columns
from tbpipe.methods.data import InputData, MethodOutput, NestedValues
from tbpipe.methods.prediction import FittedMethod
from tbpipe.model_selection.nested import Folds, nest_first_stage
from tbpipe.study.targets import Labels


class Training:
    """The fits of one method and of its first stages on one dataset. Methods go by name."""

    def __init__(
        self,
        name: str,
        methods: Mapping[str, Method],
        dataset: ScanDataset,
        labels: Labels,
        folds: Folds,
        seed: int,
        device: str,
    ) -> None:
        self.name = name
        self.methods = methods
        self.dataset = dataset
        self.labels = labels
        self.folds = folds
        self.artifact_directory = TemporaryDirectory(prefix="tbpipe-")
        self._seed = seed
        self._device = device
        self._artifact_cache: dict[Path, Any] = {}
        self._nested_outputs: dict[str, NDArray] = {}

    def get_labels(self, name: str) -> Labels:
        names = self.methods[name].targets
        indices = [list(self.labels.targets).index(target) for target in names]
        return Labels({target: self.labels.targets[target] for target in names}, self.labels.classes[:, indices])

    def cross_validate(self, name: str) -> NDArray[np.float32]:
        """Return the method's nested probabilities."""
        targets = self.get_labels(name).targets
        return compute_probabilities(self.methods[name], self._get_nested_outputs(name), targets, nested=True)

    def fit_final(self, name: str) -> FittedMethod:
        y = self.get_labels(name)
        X = self._compute_inputs(name)
        method = fit_final(self.methods[name], X, y, self._make_context(name))
        return FittedMethod(method, y.targets, self._create_artifacts(name), list_table_columns(method, X))

    def _get_nested_outputs(self, name: str) -> NDArray:
        if name not in self._nested_outputs:
            arguments = self._compute_inputs(name), self.get_labels(name), self._make_context(name)
            self._nested_outputs[name] = self.methods[name].cross_validate(*arguments, ignore_curve).astype(np.float32)
        return self._nested_outputs[name]

    def _compute_inputs(self, name: str) -> InputData:
        inputs = self.methods[name].get_inputs()
        artifacts = self._create_artifacts(name)
        scan_inputs = {key: value for key, value in inputs.items() if isinstance(value, ScanInput)}
        values = self.dataset.compute_values(scan_inputs, artifacts)
        for key, value in inputs.items():
            if isinstance(value, LearnedInput):
                values[key] = NestedValues(self._nest_learned_input(name, value, artifacts))
            elif isinstance(value, MethodOutput) and value.level == "outputs":
                values[key] = NestedValues(self._get_nested_outputs(value.method))
            elif isinstance(value, MethodOutput):
                values[key] = NestedValues(self.cross_validate(value.method), self.get_labels(value.method).columns)
        return InputData(values, len(self.dataset))

    def _nest_learned_input(self, name: str, value: LearnedInput, artifacts: ArtifactStore) -> NDArray:
        (source,) = self.dataset.compute_values({"source": value.get_source()}, artifacts).values()
        y = self.get_labels(name)
        context = self._make_context(name)
        return nest_first_stage(
            self.folds, lambda fit: value.predict_held_out(source, y, replace(context, held_out=fit))
        )

    def _make_context(self, name: str) -> Context:
        method = self.methods[name]
        weights = method.get_initial_weights()
        return Context(
            self.get_labels(name).targets,
            name,
            self._seed,
            self.folds,
            device=self._device if method.uses_gpu and not method.list_first_stages() else "cpu",
            initial_weights_path=self._create_artifact(weights) if weights else None,
        )

    def _create_artifacts(self, name: str) -> ArtifactStore:
        paths = {artifact.role: self._create_artifact(artifact) for artifact in self.methods[name].list_artifacts()}
        return ArtifactStore(paths, self._device, self._artifact_cache)

    def _create_artifact(self, artifact: Artifact) -> Path:
        path = Path(self.artifact_directory.name, artifact.key + artifact.suffix)
        if not path.exists():
            artifact.create(path, self.dataset.cases, self._seed, self._device)
        return path
