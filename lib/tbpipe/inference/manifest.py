"""The manifest of a saved model. It may come from a colleague, so it is validated and names nothing to import."""

from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator

from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.inference.cohort import Cohort
from tbpipe.methods.base import Method
from tbpipe.methods.registry import KINDS, is_custom_kind, load_method_class
from tbpipe.plugins import check_reference
from tbpipe.settings import Settings
from tbpipe.study.config import MetadataKind
from tbpipe.study.targets import Target, get_probability_columns

FORMAT = 2
"""Covers the files, the networks' layers, and every step from a scan and its lung mask to a method's input.

A change that moves a saved model's predictions needs a new number, with the old way kept for the old number.
Format 2 differs from format 1 in the definitions of the measurements (see `tbpipe.inference.compatibility`), and in
the meaning of `backbone.stages`.
"""

Name = Annotated[str, StringConstraints(pattern=r"^\w[\w-]*$")]
"""One part of a path, which cannot lead elsewhere."""


class Validation(Settings):
    """The cross-validated scores of one probability column. The AUC is None where no fold held both classes."""

    auc: float | None
    auc_low: float | None
    auc_high: float | None
    reliable: bool
    threshold: float
    positives: int
    negatives: int

    @property
    def learned(self) -> bool:
        """Without training scans of both classes, the probability is a constant that says nothing of the scan."""
        return self.positives > 0 and self.negatives > 0

    @property
    def summary(self) -> str:
        if self.auc is None:
            return "not validated"
        interval = "" if self.auc_low is None else f" ({self.auc_low:.2f}\N{EN DASH}{self.auc_high:.2f})"
        return f"{self.auc:.2f}{interval}{'' if self.reliable else '*'}"


class SavedMethod(Settings):
    settings: dict[str, Any]
    autoencoder: Name | None = None
    """The name of its artifact of this role, as are `backbone` and `references`. Methods may share one."""
    backbone: Name | None = None
    references: Name | None = None
    validation: dict[str, Validation]
    """By probability column."""

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if is_custom_kind(self.kind):
            check_reference(self.kind)
            return self
        if self.kind not in KINDS:
            raise ValueError(f"this version of tbpipe has no method of kind '{self.kind}'")
        method = self.create_method()
        if method != method.clear_private_fields():
            raise ValueError("the settings name files or scans outside the model")
        if missing := [a.role for a in method.list_artifacts() if a.role not in self.artifact_names]:
            raise ValueError(f"`{missing[0]}` is not given")
        return self

    @property
    def kind(self) -> str:
        return str(self.settings.get("kind"))

    @property
    def targets(self) -> list[str]:
        return list(self.settings.get("targets", ()))

    @property
    def artifact_names(self) -> dict[str, str]:
        """By role."""
        names = {"autoencoder": self.autoencoder, "backbone": self.backbone, "references": self.references}
        return {role: name for role, name in names.items() if name}

    def create_method(self) -> Method:
        """Return the unfitted method. For a custom kind this imports its module, which the caller must trust."""
        return load_method_class(self.kind).model_validate(self.settings)


class Manifest(Settings):
    format: int
    tbpipe: str
    """The release that wrote it."""
    synthetic: bool
    targets: dict[Name, Target]
    metadata: dict[str, MetadataKind]
    feature_tables: dict[Name, tuple[str, ...]] = Field(default_factory=dict)
    """The columns of each table that a method was trained on."""
    reading: ReadingSettings
    """The study's `reading` settings."""
    cohort: Cohort
    methods: dict[Name, SavedMethod]

    @model_validator(mode="after")
    def _keep_format_1_backbones(self) -> Self:
        for saved in self.methods.values() if self.format == 1 else ():
            if isinstance(backbone := saved.settings.get("backbone"), dict):
                backbone["raw_maps"] = True
        return self

    @model_validator(mode="after")
    def _check_links(self) -> Self:
        if not self.methods:
            raise ValueError("it has no methods")
        earlier: set[str] = set()
        for name, saved in self.methods.items():
            first_stages = [] if is_custom_kind(saved.kind) else saved.create_method().list_first_stages()
            if missing := [other for other in first_stages if other not in earlier]:
                raise ValueError(f"'{name}' needs the method '{missing[0]}' before it")
            if not set(saved.targets) <= self.targets.keys() or list(saved.validation) != self.get_columns(name):
                raise ValueError(f"the targets of '{name}' are not those of the model")
            earlier.add(name)
        return self

    def get_targets(self, method: str) -> dict[str, Target]:
        return {name: self.targets[name] for name in self.methods[method].targets}

    def get_columns(self, method: str) -> list[str]:
        return get_probability_columns(self.get_targets(method))

    @property
    def default_method(self) -> str:
        """The ensemble. Without one, of the methods with the most targets, the best in cross-validation.

        A control is the default only of a model that has no other method.
        """

        def compute_sort_key(name: str) -> tuple[bool, bool, bool, int, float]:
            saved = self.methods[name]
            is_ensemble = saved.kind in KINDS and saved.create_method().is_ensemble
            is_predictor = not (saved.kind in KINDS and saved.create_method().is_control)
            aucs = [column.auc for column in saved.validation.values() if column.auc is not None]
            return is_predictor, is_ensemble, is_ensemble and name == "ensemble", len(saved.validation), sum(aucs)

        return max(self.methods, key=compute_sort_key)
