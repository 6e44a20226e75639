"""A study's config. Its `methods` and `shared` sections get their meaning in `tbpipe.methods.resolution`."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, NonNegativeInt, field_validator, model_validator

from tbpipe.errors import InputError
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.io.tables import normalize_column_name
from tbpipe.settings import Settings
from tbpipe.study.shipped import SHIPPED
from tbpipe.study.targets import Target

CONFIG = Path("config/config.yaml")
IDENTIFYING_COLUMNS = ("scan", "patient", "image", "mask", "series", "reason")
PresetName = Literal["quick", "cpu", "full"]
MetadataKind = Literal["numeric", "categorical"]


class Preset(Settings):
    """Sizes and budgets. A study's own config overrides any of them."""

    folds: int
    gpu: bool
    shared: dict[str, Any] = Field(default_factory=dict)
    kinds: dict[str, Any] = Field(default_factory=dict)


class ReportSettings(Settings):
    bootstrap: int = Field(default=2000, ge=100)
    """Resamples behind every interval."""
    subgroups: tuple[str, ...] = ()
    """Sample sheet columns to break the scores down by."""
    anonymous: bool = False
    """Leave scan ids, paths and scan images out of the report."""

    @field_validator("subgroups")
    @classmethod
    def _reject_identifying_columns(cls, columns: tuple[str, ...]) -> tuple[str, ...]:
        for column in columns:
            if normalize_column_name(column) in IDENTIFYING_COLUMNS:
                raise ValueError(f"'{column}' names single scans, not groups. Remove it")
        return columns


class Config(Settings):
    format: Literal[1] = 1
    samples: Path = Path("config/samples.csv")
    preset: PresetName = "cpu"
    seed: NonNegativeInt = 0
    folds: int | None = Field(default=None, ge=3)
    gpu: bool | None = None
    synthetic: bool = False
    """The findings are simulated, which is then said wherever scores are shown."""
    scratch: Path | None = None
    targets: dict[str, Target] = Field(min_length=1)
    metadata: dict[str, MetadataKind] = Field(default_factory=dict)
    feature_tables: dict[str, Path] = Field(default_factory=dict)
    reading: ReadingSettings = ReadingSettings()
    report: ReportSettings = ReportSettings()
    shared: dict[str, Any] = Field(default_factory=dict)
    methods: dict[str, dict[str, Any] | Literal[False] | None] | None = None

    @field_validator("metadata", mode="before")
    @classmethod
    def _default_to_numeric(cls, columns: Any) -> Any:
        return dict.fromkeys(columns or (), "numeric") if columns is None or isinstance(columns, list) else columns

    @field_validator("scratch", "feature_tables")
    @classmethod
    def _expand_home_directory(cls, value: Path | dict[str, Path] | None) -> Path | dict[str, Path] | None:
        if isinstance(value, dict):
            return {name: path.expanduser() for name, path in value.items()}
        return value and value.expanduser()

    @field_validator("targets", "methods", "feature_tables")
    @classmethod
    def _check_names(cls, entries: dict[str, Any] | None) -> dict[str, Any] | None:
        for name in entries or ():
            if not re.fullmatch(r"\w[\w-]*", name):
                raise ValueError(f"the name '{name}' may hold only letters, digits, '_' and '-'")
        return entries

    @model_validator(mode="after")
    def _reject_labels_in_metadata(self) -> Self:
        metadata = {column.strip().casefold() for column in self.metadata}
        for name, target in self.targets.items():
            if name in ("scan", "set", "fold"):
                raise ValueError(f"'{name}' is a column of every predictions table. Give the target another name")
            if target.column.strip().casefold() in metadata:
                raise ValueError(
                    f"'{target.column}' holds the labels of the target '{name}', so a model must not see it. "
                    "Remove it from `metadata`"
                )
        return self

    @property
    def fold_count(self) -> int:
        return self.folds or load_preset(self.preset).folds

    @property
    def uses_gpu(self) -> bool:
        return load_preset(self.preset).gpu if self.gpu is None else self.gpu


def parse_config(values: Mapping[str, Any]) -> Config:
    return Config.parse(values, str(CONFIG))


def load_config(study: Path) -> Config:
    try:
        return parse_config(read_yaml(study / CONFIG))
    except FileNotFoundError:
        raise InputError(f"{study / CONFIG} does not exist. Go to a study's directory, or run `tbpipe init`.") from None


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None


class _UniqueKeyLoader(yaml.SafeLoader):
    """A second `methods:`, pasted at the end of a config, would silently replace the first."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if str(key.value) in lines:
                raise yaml.YAMLError(f"'{key.value}' is in line {lines[key.value]} and in line {line}. Join them.")
            lines[str(key.value)] = line
        return node


@cache
def load_preset(name: PresetName) -> Preset:
    path = SHIPPED / "config" / "presets" / f"{name}.yaml"
    return Preset.parse(yaml.safe_load(path.read_bytes()), str(path))
