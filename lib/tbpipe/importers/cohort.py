"""A cohort as imported by `tbpipe init`, before it is written as a study."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tbpipe.io.tables import Row
from tbpipe.study.config import MetadataKind
from tbpipe.study.targets import Targets


@dataclass(frozen=True)
class ImportedCohort:
    source: Path
    """The path of the user's table, which error messages about the rows refer to."""
    targets: Targets
    metadata: Mapping[str, MetadataKind]
    rows: list[Row]
    """The sample sheet's rows, without folds. Each keeps its row number from `source`."""
    notes: list[str]
    """Messages about what was omitted or assumed."""
    series: list[dict[str, object]] = field(default_factory=list)
    """The rows of config/series.csv."""
