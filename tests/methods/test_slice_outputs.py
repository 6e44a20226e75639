"""Pooling slice outputs into scan probabilities."""

import numpy as np
import pytest

from tbpipe.methods.pooling import pool_slices
from tbpipe.methods.semantic import compute_descriptors
from tbpipe.study.imageclef import TARGETS
from tbpipe.study.targets import Target

SEVERITY = {"severity": TARGETS["severity"]}


def make_slice_outputs(*grades, confidence=0.6):
    """Each slice gives its grade `confidence`, and divides the remainder among the other four."""
    return np.where(np.arange(1, 6) == np.array(grades)[:, None], confidence, (1 - confidence) / 4)


def pool_severity(outputs, score):
    return pool_slices(outputs, SEVERITY, score).item()


@pytest.mark.parametrize(("grade", "expected"), [(1, 1), (2, 1), (3, 1), (4, 0), (5, 0)])
def test_grades_one_to_three_are_high(grade, expected):
    assert pool_severity(make_slice_outputs(grade), "majority") == expected


def test_majority_vote_on_grades_precedes_the_binary_cut():
    outputs = make_slice_outputs(1, 2, 3, 4, 4)
    assert pool_severity(outputs, "majority") == 0
    assert pool_severity(outputs, "votes") == pytest.approx(3 / 5)
    assert pool_severity(outputs, "mean") == pytest.approx((3 * 0.8 + 2 * 0.3) / 5)
    assert pool_severity(outputs, "max") == pytest.approx(0.8)


def test_tie_is_broken_by_mean_probability_and_then_by_severity():
    assert pool_severity(np.vstack([make_slice_outputs(2), make_slice_outputs(5, confidence=0.9)]), "majority") == 0
    assert pool_severity(np.vstack([make_slice_outputs(2, confidence=0.9), make_slice_outputs(5)]), "majority") == 1
    assert pool_severity(make_slice_outputs(4, 3), "majority") == 1


@pytest.mark.parametrize(
    ("score", "expected"), [("mean", 0.4), ("max", 0.8), ("votes", 1 / 3), ("majority", 0), ("odds", 1.5 / 2.5)]
)
def test_findings_are_pooled_independently(score, expected):
    targets = {"a": Target(column="a")} | SEVERITY | {"b": Target(column="b")}
    outputs = np.column_stack([[0.2, 0.2, 0.8], make_slice_outputs(1, 1, 1), [0.0, 0.0, 0.0]])
    a, _, b = pool_slices(outputs, targets, score)
    assert (a, b) == pytest.approx((expected, 0), abs=1e-6)


def test_descriptors_are_concatenated_class_by_class():
    outputs = np.array([[[0.3, 0.7], [0.1, 0.9], [0.2, 0.8]]])
    assert compute_descriptors(outputs, sort_slices=False).to_numpy().tolist() == [[0.3, 0.1, 0.2, 0.7, 0.9, 0.8]]
    assert compute_descriptors(outputs, sort_slices=True).to_numpy().tolist() == [[0.1, 0.2, 0.3, 0.7, 0.8, 0.9]]
