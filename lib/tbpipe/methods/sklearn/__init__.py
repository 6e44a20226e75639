"""A user's scikit-learn classifier on tables of features."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tbpipe.features.autoencoder import AutoencoderSettings
from tbpipe.features.base import FeatureExtractor
from tbpipe.features.foundation import FoundationSettings
from tbpipe.features.sources import get_extractor
from tbpipe.methods.base import Method
from tbpipe.methods.context import Context
from tbpipe.methods.data import InputData
from tbpipe.plugins import Reference, get_module_name, import_object
from tbpipe.study.targets import Labels


class SklearnMethod(Method):
    """Fits `estimator` once per probability column, on the standardized and imputed columns of all `features`."""

    selects_inputs: ClassVar[bool] = True

    estimator: Reference
    """A class, or a function that returns a classifier or a pipeline."""
    params: dict[str, Any] = Field(default_factory=dict)
    features: tuple[str, ...] = Field(default=("measurements",), min_length=1)
    autoencoder: AutoencoderSettings = AutoencoderSettings()
    foundation: FoundationSettings = FoundationSettings()

    def get_inputs(self) -> Mapping[str, FeatureExtractor]:
        return {source: get_extractor(source, self.autoencoder, self.foundation) for source in self.features}

    def fit(self, X: InputData, y: Labels, context: Context) -> None:
        from tbpipe.methods.sklearn.classifiers import ColumnClassifiers

        settings = {name: extractor.get_encoding(name, X[name]) for name, extractor in self.get_inputs().items()}
        make_estimator = import_object(self.estimator)
        self.classifiers_ = ColumnClassifiers.fit(
            lambda: make_estimator(**self.params), X, settings, y.binary, context.seed
        )

    def predict_proba(self, X: InputData) -> NDArray[np.float64]:
        return self.classifiers_.predict_proba(X)

    def save(self, directory: Path) -> None:
        self.classifiers_.save(directory)

    def load(self, directory: Path, context: Context) -> None:
        from tbpipe.methods.sklearn.classifiers import ColumnClassifiers

        self.classifiers_ = ColumnClassifiers.load(directory, context, get_module_name(self.estimator))

    def list_required_columns(self, input_name: str) -> list[str]:
        return self.classifiers_.encodings[input_name].columns

    def describe_retained_data(self) -> dict[str, str]:
        return {"**A user's estimator**. An SVM or kNN stores scaled features of training scans.": self.estimator}
