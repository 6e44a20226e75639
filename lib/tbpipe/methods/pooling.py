"""From a network's outputs to a scan's probability columns."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from tbpipe.methods.network_base import ScanScore
from tbpipe.study.targets import Target, Targets, expand_ordinal_targets, get_column_spans, normalize_probabilities

EPSILON = 1e-7


def average_branches(outputs: NDArray[np.float32], targets: Targets) -> NDArray[np.float32]:
    """Map (..., branch, column) to (..., column) by the mean logit."""
    return normalize_probabilities(expit(logit(outputs.clip(EPSILON, 1 - EPSILON)).mean(-2)), targets)


def pool_slices(outputs: NDArray[np.float32], targets: Targets, score: ScanScore) -> NDArray[np.float32]:
    """Map (..., slice, output) to (..., column). An ordinal target has one output per grade."""
    spans = get_column_spans(expand_ordinal_targets(targets))
    pooled = [_pool_target(outputs[..., spans[name]].astype(float), target, score) for name, target in targets.items()]
    return normalize_probabilities(np.concatenate(pooled, axis=-1), targets)


def _pool_target(outputs: NDArray[np.float64], target: Target, score: ScanScore) -> NDArray[np.float64]:
    outputs = outputs.clip(EPSILON, 1 - EPSILON)
    if score == "odds":
        odds = np.mean(outputs / (1 - outputs), axis=-2)
        return _compute_class_probabilities(odds / (1 + odds), target) @ target.membership
    class_probabilities = _compute_class_probabilities(outputs, target)
    if score in ("mean", "max"):
        return getattr(np, score)(class_probabilities @ target.membership, axis=-2)
    one_hot = np.eye(len(target.classes))
    votes = one_hot[class_probabilities.argmax(-1)].mean(-2)
    if score == "votes":
        return votes @ target.membership
    # A tie goes to the class with the higher mean probability, and then to the first.
    is_tied = votes == votes.max(-1, keepdims=True)
    return one_hot[np.where(is_tied, class_probabilities.mean(-2), -1).argmax(-1)] @ target.membership


def _compute_class_probabilities(outputs: NDArray[np.float64], target: Target) -> NDArray[np.float64]:
    if target.kind == "binary":
        return np.concatenate([1 - outputs, outputs], axis=-1)
    return outputs / outputs.sum(-1, keepdims=True)
