"""Converting fitted scikit-learn classifiers to ONNX, which runs no code and outlives library versions."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tbpipe.model_selection.classifiers import ClassifierIndex, OnnxClassifier, SelectedClassifiers, get_score_column
from tbpipe.model_selection.encoding import Encoding, FeatureSets
from tbpipe.model_selection.search import compute_scores, fit_candidate
from tbpipe.model_selection.selection import Selection

with warnings.catch_warnings(action="ignore", category=UserWarning):  # it sets an option that scikit-learn retired
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType

# Fixed, so that a file does not require the newest runtime just because the newest library wrote it.
_OPSETS = {"": 17, "ai.onnx.ml": 3}


def convert_to_onnx(estimator: Any, feature_count: int) -> bytes:
    """Return a graph from ``features`` (scan, feature) to the predicted labels and the scores (scan, class)."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Attribute `prob", FutureWarning)  # the converter probes the SVM for them
        graph = convert_sklearn(
            estimator,
            name="classifier",
            initial_types=[("features", FloatTensorType([None, feature_count]))],
            options={"zipmap": False},
            target_opset=_OPSETS,
        )
    graph.opset_import.sort(key=lambda opset: opset.domain)  # so that equal fits give equal files
    return graph.SerializeToString()


def matches_estimator(classifier: OnnxClassifier, estimator: Any, X: NDArray[np.float32], tolerance: float) -> bool:
    return np.allclose(classifier.compute_scores(X), compute_scores(estimator, X), rtol=tolerance, atol=tolerance)


def refit_selected(
    selections: Mapping[str, Selection],
    encodings: Mapping[str, Encoding],
    feature_sets: FeatureSets,
    y_true: NDArray[np.floating],
    seed: int,
) -> SelectedClassifiers:
    """Fit each column's selected candidates on all rows of `y_true` (scan, column), and export them."""
    kept_selections = {}
    graphs: list[list[bytes]] = []
    for (column, selection), y_column in zip(selections.items(), y_true.T, strict=True):
        kept_models = []
        graphs.append([])
        for model in selection.choices:
            X = feature_sets[model.candidate.features]
            estimator = fit_candidate(model.candidate, X, y_column, seed)
            if estimator is None:
                continue
            graph = convert_to_onnx(estimator, X.shape[1])
            # The sign of an SVM's score is a convention, and a different one would reverse every prediction.
            if model.candidate.classifier == "svm" and not matches_estimator(
                OnnxClassifier(graph, get_score_column(model.candidate)), estimator, X, tolerance=0.01
            ):
                raise RuntimeError("this version of skl2onnx exports an SVM whose scores differ from the fitted one's")
            graphs[-1].append(graph)
            kept_models.append(model)
        kept_selections[column] = selection.model_copy(update={"choices": tuple(kept_models)})
    return SelectedClassifiers(ClassifierIndex(encodings=dict(encodings), selections=kept_selections), graphs)
