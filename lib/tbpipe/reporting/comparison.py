"""All that a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tbpipe.imaging.scan_metrics import ScanMetrics
from tbpipe.methods.importance import FeatureImportance
from tbpipe.reporting.evaluation import CV, MEAN_OF_ALL, Evaluation
from tbpipe.settings import Settings
from tbpipe.study.sample import MetadataValue
from tbpipe.study.targets import Targets

SITE = "site"


class CohortScan(Settings):
    scan: str
    patient: str
    patient_is_named: bool = True
    site: str | None = None
    set: str
    fold: int | None = None
    reason: str = ""
    """Why it is excluded."""
    classes: list[int]
    metadata: dict[str, MetadataValue] = Field(default_factory=dict)


@dataclass(frozen=True)
class Curve:
    network: str
    fit: str
    epochs: Sequence[Mapping[str, float]]


@dataclass(frozen=True, eq=False)
class Reconstructions:
    method: str
    original: NDArray[np.uint8]
    """(scan, side, row, column), and so is `reconstructed`."""
    reconstructed: NDArray[np.uint8]


@dataclass(frozen=True)
class ComputeTime:
    """The time of some jobs that the same `methods` need."""

    methods: Sequence[str]
    owner: str | None
    """The method that they belong to. None for what is shared, such as masks and crops."""
    core_seconds: float
    untimed_jobs: int = 0


@dataclass(frozen=True)
class StudyRecord:
    """What a study adds to its predictions. An external validation has none of it."""

    cohort: Sequence[CohortScan]
    metrics: Mapping[str, ScanMetrics]
    config: str
    selections: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """What evaluation method selected, by method and column."""
    curves: Sequence[Curve] = ()
    reconstructions: Sequence[Reconstructions] = ()
    compute_times: Sequence[ComputeTime] = ()
    caveats: Sequence[str] = ()
    """What the methods saw beyond the labels of their folds."""
    importances: Mapping[str, Sequence[FeatureImportance]] = field(default_factory=dict)
    """By tabular method."""


@dataclass(frozen=True)
class Comparison:
    """The input of `write_report`.

    Parameters
    ----------
    evaluations : sequence of Evaluation
        One per set of scans, with cross-validation first if there is one.
    title : str
    synthetic : bool
        Whether the findings are simulated, which the page then says.
    anonymous : bool
        Whether to omit scan ids and images.
    selected_method : str, optional
        Without cross-validation, the method that was selected beforehand. By default, the first.
    baseline : str
        The method that reads only metadata.
    control : str
        The method that sees only what lies outside the lungs.
    groups : dict
        For "site" and each subgroup column, the value by scan id.
    images : dict
        JPEG files by scan id.
    warnings : sequence of str
        For the first screen.
    """

    evaluations: Sequence[Evaluation]
    title: str = "Comparison of methods"
    synthetic: bool = False
    anonymous: bool = False
    selected_method: str | None = None
    baseline: str = "metadata"
    control: str = ""
    groups: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    images: Mapping[str, bytes] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    study: StudyRecord | None = None

    @property
    def cv(self) -> Evaluation | None:
        return next((evaluation for evaluation in self.evaluations if evaluation.name == CV), None)

    @property
    def targets(self) -> Targets:
        return self.evaluations[0].targets

    @property
    def methods(self) -> list[str]:
        """The best by cross-validation first. Other sets' scores choose nothing, not even the order."""
        ranked = (
            self.cv.rank_methods(MEAN_OF_ALL) if self.cv else [self.selected_method] if self.selected_method else []
        )
        return list(dict.fromkeys([*ranked, *self.evaluations[0].predictions]))

    def select_featured_method(self, name: str) -> str | None:
        """Return the method to show in detail for a target or column: the best overall, or else the best for it."""
        candidates = [*self.cv.rank_methods(MEAN_OF_ALL), *self.cv.rank_methods(name)] if self.cv else []
        return next((m for m in [*candidates, *self.methods] if self.evaluations[0].has_predictions(m, name)), None)
