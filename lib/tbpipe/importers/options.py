"""The options of `tbpipe init` for a custom cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tbpipe.errors import InputError
from tbpipe.io.tables import normalize_column_name
from tbpipe.study.config import MetadataKind


@dataclass(frozen=True)
class ImportOptions:
    scans: Path
    labels: Path
    targets: Mapping[str, Sequence[tuple[str, ...]]]
    """Each target column's cuts. A cut lists the positive values, and is empty if the user specified none."""
    metadata: Mapping[str, MetadataKind | None] = field(default_factory=dict)
    """The kind of each metadata column; None if the user did not specify it."""
    multiclass: Sequence[str] = ()
    unknown: Sequence[str] = ()
    masks: Path | None = None
    id: str | None = None
    date: str | None = None
    patient: str | None = None
    site: str | None = None
    test: tuple[str, str] | None = None
    """A column, and the value in it that marks test scans."""

    def __post_init__(self) -> None:
        target_keys = {normalize_column_name(column) for column in self.targets}
        for column in self.metadata:
            if normalize_column_name(column) in target_keys:
                raise InputError(f"'{column}' is a target, so a model must not see it. Remove it from --metadata.")

    @property
    def columns(self) -> list[str]:
        single_columns = (self.id, self.date, self.patient, self.site, self.test and self.test[0])
        return [*self.targets, *self.metadata, *filter(None, single_columns)]

    def rename_columns(self, spellings: Mapping[str, str]) -> ImportOptions:
        """Return a copy with columns named as in `spellings`, which is keyed by `normalize_column_name`."""
        new_names = {column: spellings[normalize_column_name(column)] for column in (*self.columns, *self.multiclass)}
        return replace(
            self,
            targets={
                name: [cut for column, cuts in self.targets.items() if new_names[column] == name for cut in cuts]
                for name in map(new_names.__getitem__, self.targets)
            },
            metadata={new_names[column]: kind for column, kind in self.metadata.items()},
            multiclass=[new_names[column] for column in self.multiclass],
            id=self.id and new_names[self.id],
            date=self.date and new_names[self.date],
            patient=self.patient and new_names[self.patient],
            site=self.site and new_names[self.site],
            test=self.test and (new_names[self.test[0]], self.test[1]),
        )


def parse_targets(arguments: Sequence[str]) -> dict[str, list[tuple[str, ...]]]:
    """Parse `--targets` arguments of the form `COL` or `COL=VALUE,VALUE`. A column may have several cuts."""
    cuts: dict[str, list[tuple[str, ...]]] = {}
    for argument in arguments:
        column, values = argument.rsplit("=", 1) if "=" in argument else (argument, "")
        cuts.setdefault(column, []).append(tuple(value for value in values.split(",") if value.strip()))
    return cuts


def parse_metadata_kinds(arguments: Sequence[str]) -> dict[str, MetadataKind | None]:
    """Parse `--metadata` arguments of the form `COL`, `COL=numeric` or `COL=categorical`."""
    kinds: dict[str, MetadataKind] = {"numeric": "numeric", "categorical": "categorical"}
    parts = [(argument, *argument.rpartition("=")[::2]) for argument in arguments]
    return {
        column if column and kind in kinds else argument: kinds.get(kind) if column else None
        for argument, column, kind in parts
    }


def parse_test_selector(argument: str) -> tuple[str, str]:
    """Parse the `--test` argument, of the form `COL=VALUE`."""
    column, _, value = argument.rpartition("=")
    if not column:
        raise InputError(f"--test needs a column and a value, as in --test split=test, not '{argument}'.")
    return column, value
