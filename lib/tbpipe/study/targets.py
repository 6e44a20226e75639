"""Prediction targets, their probability columns, and labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator, model_validator

from tbpipe.settings import Settings

UNKNOWN = -1


class Target(Settings):
    """One thing to predict, as an entry of the config's `targets` describes it."""

    column: str
    """The sample sheet's column with the labels."""
    kind: Literal["binary", "ordinal", "multiclass"] = "binary"
    classes: tuple[str, ...] = ("0", "1")
    """Binary: the negative and the positive value. Ordinal: the grades in order. Multi-class: the classes."""
    positive: tuple[str, ...] = ()
    """The grades of an ordinal target that count as positive."""
    side: Literal["right", "left"] | None = None
    finding: str | None = None
    """A left and a right target with the same finding share one output head in methods that work per lung."""

    @field_validator("classes", "positive", mode="before")
    @classmethod
    def _convert_booleans(cls, values: Any) -> Any:
        """YAML reads an unquoted yes or no as a boolean."""
        return [("no", "yes")[v] if isinstance(v, bool) else v for v in values] if isinstance(values, list) else values

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if len(set(self.classes)) != len(self.classes) or len(self.classes) < 2:
            raise ValueError("`classes` must list at least two values, each once")
        if self.kind == "binary" and len(self.classes) != 2:
            raise ValueError("a binary target has two `classes`, the negative one first")
        if self.kind != "ordinal" and self.positive:
            raise ValueError("`positive` is for ordinal targets; a binary target's second class is its positive one")
        if self.kind == "ordinal" and not set() < set(self.positive) < set(self.classes):
            raise ValueError("`positive` must list some, but not all, of the grades in `classes`")
        return self

    @property
    def membership(self) -> NDArray[np.float32]:
        """(class, probability column): 1 where the class counts as positive in that column."""
        if self.kind == "multiclass":
            return np.eye(len(self.classes), dtype=np.float32)
        positive = self.positive or self.classes[1:]
        return np.array([[name in positive] for name in self.classes], dtype=np.float32)

    def list_other_cuts(self) -> list[NDArray[np.bool_]]:
        """Return each grade's label at every cut but the target's own, with the positive grades at the same end.

        There are none if `positive` is neither the first nor the last grades, since one score cannot then order them.
        Nor are there any unless the grades are integers in order: `tbpipe init` lists other names alphabetically.
        """
        numbers = [int(name) for name in self.classes if name.removeprefix("-").isdecimal()]
        if len(numbers) < len(self.classes) or sorted(numbers) not in (numbers, numbers[::-1]):
            return []
        is_positive = self.membership[:, 0] == 1
        grades = np.arange(len(self.classes))
        cuts = [(grades >= grade) == is_positive[-1] for grade in grades[1:]]
        others = [cut for cut in cuts if not np.array_equal(cut, is_positive)]
        return others if self.kind == "ordinal" and len(others) < len(cuts) else []


Targets = Mapping[str, Target]


def get_target_columns(name: str, target: Target) -> list[str]:
    """Return the names of one target's probability columns."""
    return [f"{name}:{label}" for label in target.classes] if target.kind == "multiclass" else [name]


def get_probability_columns(targets: Targets) -> list[str]:
    return [column for name, target in targets.items() for column in get_target_columns(name, target)]


def get_column_spans(targets: Targets) -> dict[str, slice]:
    """Return each target's slice of the probability columns."""
    edges = np.cumsum([0, *(target.membership.shape[1] for target in targets.values())])
    return {name: slice(int(edges[i]), int(edges[i + 1])) for i, name in enumerate(targets)}


def expand_ordinal_targets(targets: Targets) -> Targets:
    """Return the targets with one column per grade, which is how the slice networks learn an ordinal one."""
    update = {"kind": "multiclass", "positive": ()}
    return {name: t.model_copy(update=update) if t.kind == "ordinal" else t for name, t in targets.items()}


def normalize_probabilities(probabilities: NDArray[np.floating], targets: Targets) -> NDArray[np.float32]:
    """Make the columns (last axis) of each multi-class target sum to one."""
    result = probabilities.astype(np.float32)
    for target, span in zip(targets.values(), get_column_spans(targets).values(), strict=True):
        if target.kind == "multiclass":
            clipped = np.maximum(result[..., span], 1e-9)
            result[..., span] = clipped / clipped.sum(-1, keepdims=True)
    return result


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of some scans.

    Parameters
    ----------
    targets : dict
        `Target` objects by name.
    classes : ndarray of int, shape (scan, target)
        An index into each target's classes, or -1 where the label is unknown.
    """

    targets: Targets
    classes: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Labels:
        return Labels(self.targets, self.classes[rows])

    @property
    def columns(self) -> list[str]:
        """The names of the columns of `binary`: ``TARGET``, or ``TARGET:CLASS`` for a multi-class target."""
        return get_probability_columns(self.targets)

    @property
    def binary(self) -> NDArray[np.float32]:
        """(scan, probability column): 1, 0, or NaN where the label is unknown."""
        blocks = [
            np.where(classes[:, None] == UNKNOWN, np.nan, target.membership[classes])
            for target, classes in zip(self.targets.values(), self.classes.T, strict=True)
        ]
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    def encode_other_cuts(self) -> tuple[list[int], NDArray[np.float32]]:
        """Return the labels (scan, cut) at the ordinal targets' other cuts, after the index of each cut's column."""
        column_indices = []
        cut_labels = [np.empty((len(self), 0))]
        spans = get_column_spans(self.targets).values()
        for target, span, classes in zip(self.targets.values(), spans, self.classes.T, strict=True):
            for is_positive in target.list_other_cuts():
                column_indices.append(span.start)
                cut_labels.append(np.where(classes == UNKNOWN, np.nan, is_positive[classes])[:, None])
        return column_indices, np.concatenate(cut_labels, axis=1, dtype=np.float32)
