"""The final classifiers of a sweep as they are stored and applied: a JSON index, and one ONNX graph for each."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbpipe.io.onnx import open_session
from tbpipe.model_selection.candidates import Candidate
from tbpipe.model_selection.encoding import Encoding, FeatureSets
from tbpipe.model_selection.selection import Selection
from tbpipe.settings import Settings

INDEX_FILE = "classifiers.json"
GRAPH_FILE = "column{}-choice{}.onnx"
RETAINED_ROWS = {
    "svm": "**Support vectors**, which are the scaled features of some training scans",
    "knn": "**Neighbours**, which are the scaled features and the label of every training scan",
}
"""What the model card says of each classifier that stores training rows."""


class ClassifierIndex(Settings):
    encodings: dict[str, Encoding]
    """By feature source."""
    selections: dict[str, Selection]
    """By probability column."""


class OnnxClassifier:
    def __init__(self, graph: bytes, score_column: int) -> None:
        self.graph = graph
        self._session = open_session(graph, thread_count=1)
        self._score_column = score_column

    def compute_scores(self, X: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return what `search.compute_scores` returns for the estimator that was exported."""
        _, scores = self._session.run(None, {"features": X})
        return scores[:, self._score_column]


def get_score_column(candidate: Candidate) -> int:
    """ONNX follows libsvm, whose decision value comes first. The other classifiers give one probability per class."""
    return 0 if candidate.classifier == "svm" else 1


class SelectedClassifiers:
    """`graphs` has, for each selection in `index`, the graph of each selected model."""

    def __init__(self, index: ClassifierIndex, graphs: Sequence[Sequence[bytes]]) -> None:
        self.index = index
        self._classifiers = [
            [
                OnnxClassifier(graph, get_score_column(model.candidate))
                for model, graph in zip(selection.choices, column_graphs, strict=True)
            ]
            for selection, column_graphs in zip(index.selections.values(), graphs, strict=True)
        ]

    @classmethod
    def load(cls, directory: Path) -> Self:
        index = ClassifierIndex.model_validate_json((directory / INDEX_FILE).read_bytes())
        graphs = [
            [(directory / GRAPH_FILE.format(column, rank)).read_bytes() for rank in range(len(selection.choices))]
            for column, selection in enumerate(index.selections.values())
        ]
        return cls(index, graphs)

    def save(self, directory: Path) -> None:
        (directory / INDEX_FILE).write_text(self.index.model_dump_json(), encoding="utf-8")
        for column, classifiers in enumerate(self._classifiers):
            for rank, classifier in enumerate(classifiers):
                (directory / GRAPH_FILE.format(column, rank)).write_bytes(classifier.graph)

    @property
    def candidates(self) -> list[Candidate]:
        return [model.candidate for selection in self.index.selections.values() for model in selection.choices]

    @property
    def sources(self) -> list[str]:
        """The feature sources that any selected model reads."""
        used_sets = {candidate.features for candidate in self.candidates}
        encodings = self.index.encodings.items()
        return [source for source, encoding in encodings if used_sets.intersection(encoding.settings.feature_set_names)]

    def predict_proba(self, tables: Mapping[str, pd.DataFrame], scan_count: int) -> NDArray[np.float64]:
        """Return the (scan, column) probabilities, from a table for each of `sources`."""
        feature_sets: FeatureSets = {}
        for source in self.sources:
            feature_sets |= self.index.encodings[source].transform(tables[source])
        columns = []
        for selection, classifiers in zip(self.index.selections.values(), self._classifiers, strict=True):
            scores = np.empty((scan_count, len(classifiers)), np.float32)
            for rank, (model, classifier) in enumerate(zip(selection.choices, classifiers, strict=True)):
                scores[:, rank] = classifier.compute_scores(feature_sets[model.candidate.features])
            columns.append(selection.predict_proba(scores))
        return np.column_stack(columns)

    def describe_selection(self) -> dict[str, str]:
        return {column: selection.describe() for column, selection in self.index.selections.items()}

    def describe_retained_data(self) -> dict[str, str]:
        retained = {}
        for classifier, description in RETAINED_ROWS.items():
            if names := {candidate.features for candidate in self.candidates if candidate.classifier == classifier}:
                retained[f"{description}. The scaling is stored and can be undone."] = ", ".join(sorted(names))
        return retained
