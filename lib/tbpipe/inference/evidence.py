"""Saliency: the slices and patches behind each of a scan's probabilities."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from tbpipe.inference.heatmaps import MAX_KEY_SLICES, Attention, KeySlice, Peak, find_key_slices
from tbpipe.inference.loader import MethodLoader
from tbpipe.methods.data import InputData
from tbpipe.methods.prediction import CasePredictor
from tbpipe.study.targets import Targets
from tbpipe.views.slices import SliceView
from tbpipe.views.tiles import TileGrid


@runtime_checkable
class SupportsAttention(Protocol):
    """A method with a heat map."""

    def get_view(self) -> TileGrid: ...

    def compute_attention(self, X: InputData) -> NDArray[np.float32]: ...


@runtime_checkable
class SupportsSliceScores(Protocol):
    """A method with a probability for each slice."""

    def get_view(self) -> SliceView: ...

    def score_slices(self, outputs: NDArray, targets: Targets) -> NDArray[np.float32]: ...


@dataclass(frozen=True, eq=False)
class Evidence:
    """Where in a scan one network located one finding.

    Attributes
    ----------
    method : str
        The network's name.
    probability : float
        That method's own probability.
    contributes : bool
        Whether the reported probability depends on that method.
    slices : list
        Up to three slices, the most important first.
    peak, attention : optional
        For an attention network, its highest-weighted patch and all patch weights.
    """

    method: str
    probability: float
    contributes: bool
    slices: list[KeySlice]
    peak: Peak | None = None
    attention: Attention | None = None


def find_evidence(loader: MethodLoader, predictor: CasePredictor, name: str) -> dict[str, Evidence]:
    """Return the evidence for each column of the method `name` that an attention or slice network also predicts."""
    manifest = loader.manifest
    evidence = {}
    weights_by_method = {}
    for column in manifest.get_columns(name):
        contributors = loader.list_dependencies(name, column)
        source = _select_source(loader, name, column, contributors)
        if source is None:
            continue
        index = manifest.get_columns(source).index(column)
        probability = float(predictor.predict_proba(source)[index])
        method = predictor.get_method(source).method
        if isinstance(method, SupportsAttention):
            if source not in weights_by_method:
                weights_by_method[source] = method.compute_attention(predictor.compute_inputs(source))
            attention = Attention(method.get_view(), weights_by_method[source][index])
            if not attention.weights.any():
                continue  # The target's lung is absent.
            slices, peak = find_key_slices(*predictor.case.lungs, attention)
            evidence[column] = Evidence(source, probability, source in contributors, slices, peak, attention)
        else:
            slices = _find_top_slices(predictor, source, index)
            evidence[column] = Evidence(source, probability, source in contributors, slices)
    return evidence


def _select_source(loader: MethodLoader, name: str, column: str, contributors: list[str]) -> str | None:
    """Prefer a heat map, then a method that contributes to the probability, then the highest AUC."""
    method = loader.create_method(name)
    sort_keys = {}
    for other in filter(loader.is_available, method.list_first_stages() if method.is_ensemble else contributors):
        candidate = loader.create_method(other)
        validation = loader.manifest.methods[other].validation.get(column)
        if validation and isinstance(candidate, SupportsAttention | SupportsSliceScores):
            sort_keys[other] = isinstance(candidate, SupportsAttention), other in contributors, validation.auc or 0
    return max(sort_keys, key=sort_keys.__getitem__, default=None)


def _find_top_slices(predictor: CasePredictor, name: str, column_index: int) -> list[KeySlice]:
    fitted = predictor.get_method(name)
    assert isinstance(fitted.method, SupportsSliceScores)
    view = fitted.method.get_view()
    scores = fitted.method.score_slices(predictor.predict_outputs(name)[0], fitted.targets)[:, column_index]
    slabs = view.select_slabs(*predictor.case.lungs, view.load_references(fitted.artifacts))
    by_slice = {slab[len(slab) // 2]: float(score) for slab, score in zip(slabs, scores, strict=True)}
    ranked = sorted(by_slice, key=by_slice.__getitem__, reverse=True)
    return [KeySlice(view.axis, int(index), by_slice[index]) for index in ranked[:MAX_KEY_SLICES]]
