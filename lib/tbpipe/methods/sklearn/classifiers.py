"""One binary scikit-learn classifier per probability column, and its storage."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.methods.context import Context
from tbpipe.model_selection.calibration import Logistic
from tbpipe.model_selection.classifiers import OnnxClassifier
from tbpipe.model_selection.encoding import Encoding
from tbpipe.model_selection.nested import compute_smoothed_prevalence, has_both_classes
from tbpipe.model_selection.settings import EncodingSettings
from tbpipe.settings import Settings

log = logging.getLogger(__name__)

INDEX_FILE = "estimators.json"
EXPORT_TOLERANCE = 1e-4
CORE_PACKAGES = ("sklearn", "numpy", "scipy")
"""The packages whose classes a trusted estimator may contain."""


class ColumnModel(Settings):
    prevalence: float
    """The prediction if training had only one class."""
    is_fitted: bool
    calibration: Logistic | None = None
    """For an estimator that has only `decision_function`."""
    score_column: int | None = None
    """The column of the ONNX graph's scores. None if the estimator is stored with skops."""


class EstimatorIndex(Settings):
    encodings: dict[str, Encoding]
    columns: tuple[ColumnModel, ...]


@dataclass(frozen=True, eq=False)
class ColumnClassifiers:
    encodings: dict[str, Encoding]
    columns: Sequence[ColumnModel]
    estimators: Sequence[Any]
    """For each column a scikit-learn classifier, an `OnnxClassifier`, or None."""
    X_train: NDArray[np.float32] | None = None
    """The rows on which `save` checks an export. They are not saved."""

    @classmethod
    def fit(
        cls,
        make_estimator: Callable[[], Any],
        tables: Mapping[str, pd.DataFrame],
        settings: Mapping[str, EncodingSettings],
        y_true: NDArray[np.float32],
        seed: int,
    ) -> Self:
        encodings = {name: Encoding.fit(tables[name], settings[name]) for name in settings}
        X = _encode_tables(encodings, tables)
        columns = []
        estimators = []
        for y_column in y_true.T:
            is_labeled = ~np.isnan(y_column)
            estimator = calibration = None
            if has_both_classes(y_column):
                estimator = _seed_estimator(make_estimator(), seed)
                estimator.fit(X[is_labeled], y_column[is_labeled].astype(int))
                if not hasattr(estimator, "predict_proba"):
                    calibration = Logistic.fit(_compute_scores(estimator, X[is_labeled])[:, None], y_column[is_labeled])
            prevalence = float(compute_smoothed_prevalence(y_column))
            columns.append(ColumnModel(prevalence=prevalence, is_fitted=estimator is not None, calibration=calibration))
            estimators.append(estimator)
        return cls(encodings, columns, estimators, X)

    def predict_proba(self, tables: Mapping[str, pd.DataFrame]) -> NDArray[np.float64]:
        X = _encode_tables(self.encodings, tables)
        probabilities = []
        for column, estimator in zip(self.columns, self.estimators, strict=True):
            scores = _compute_scores(estimator, X) if column.is_fitted else np.full(len(X), column.prevalence)
            probabilities.append(column.calibration.predict_proba(scores[:, None]) if column.calibration else scores)
        return np.column_stack(probabilities)

    def save(self, directory: Path) -> None:
        """Write each estimator as ONNX if that reproduces its scores, and otherwise with skops."""
        assert self.X_train is not None, "only a fit can be saved"
        columns = list(self.columns)
        for index, estimator in enumerate(self.estimators):
            if estimator is None:
                continue
            if exported := _export_estimator(estimator, self.X_train):
                graph, score_column = exported
                (directory / f"column{index}.onnx").write_bytes(graph)
                columns[index] = columns[index].model_copy(update={"score_column": score_column})
            else:
                import skops.io

                skops.io.dump(estimator, directory / f"column{index}.skops")
        index_json = EstimatorIndex(encodings=self.encodings, columns=tuple(columns)).model_dump_json()
        (directory / INDEX_FILE).write_text(index_json, encoding="utf-8")

    @classmethod
    def load(cls, directory: Path, context: Context, module: str) -> Self:
        """Read what `save` wrote. An estimator that is not ONNX needs its `module` to be trusted."""
        index = EstimatorIndex.model_validate_json((directory / INDEX_FILE).read_bytes())
        estimators: list[Any] = []
        for number, column in enumerate(index.columns):
            if not column.is_fitted:
                estimators.append(None)
            elif column.score_column is None:
                estimators.append(_load_with_skops(directory / f"column{number}.skops", context, module))
            else:
                estimators.append(
                    OnnxClassifier((directory / f"column{number}.onnx").read_bytes(), column.score_column)
                )
        return cls(index.encodings, index.columns, estimators)


def _encode_tables(encodings: Mapping[str, Encoding], tables: Mapping[str, pd.DataFrame]) -> NDArray[np.float32]:
    return np.hstack([encoding.transform(tables[name])[name] for name, encoding in encodings.items()])


def _seed_estimator(estimator: Any, seed: int) -> Any:
    """Set every `random_state` that the user left at None."""
    if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
        raise InputError(
            f"`estimator` must be a classifier, but {type(estimator).__name__} has neither predict_proba nor "
            "decision_function."
        )
    parameters = estimator.get_params()
    return estimator.set_params(**{k: seed for k, v in parameters.items() if k.endswith("random_state") and v is None})


def _compute_scores(estimator: Any, X: NDArray[np.float32]) -> NDArray[np.floating]:
    if isinstance(estimator, OnnxClassifier):
        return estimator.compute_scores(X)
    from tbpipe.model_selection.search import compute_scores

    return compute_scores(estimator, X)


def _export_estimator(estimator: Any, X: NDArray[np.float32]) -> tuple[bytes, int] | None:
    """Return an ONNX graph and the column of its scores that equals the estimator's, or None."""
    from tbpipe.model_selection.export import convert_to_onnx, matches_estimator

    try:
        graph = convert_to_onnx(estimator, X.shape[1])
        for score_column in (-1, 0):
            if matches_estimator(OnnxClassifier(graph, score_column), estimator, X, EXPORT_TOLERANCE):
                return graph, score_column
        log.warning("The ONNX export of %s gives other scores than the estimator.", type(estimator).__name__)
    except Exception as error:  # skl2onnx raises many types for what it does not support
        log.warning("%s cannot be exported to ONNX: %.300s", type(estimator).__name__, error)
    return None


def _load_with_skops(path: Path, context: Context, module: str) -> Any:
    context.require_module(module)
    import skops.io

    type_names = skops.io.get_untrusted_types(file=path)
    for type_name in type_names:
        package = type_name.partition(".")[0]
        # Their functions are not trusted, since one such as numpy.load can run code.
        is_core_class = package in CORE_PACKAGES and isinstance(resolve_name(type_name), type)
        if not is_core_class and not context.is_trusted(type_name):
            context.require_module(package)
    return skops.io.load(path, trusted=type_names)
