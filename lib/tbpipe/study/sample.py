"""One row of the sample sheet."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from tbpipe.study.targets import Labels, Targets

MetadataValue = float | str | None
"""A number, a category, or None where the value is missing."""


@dataclass(frozen=True)
class Sample:
    scan: str
    image: Path
    """The path as given in the sheet: absolute, or relative to the study directory. The same applies to `mask`."""
    series: str | None
    mask: Path | None
    patient: str
    """The patient id, or the scan id if the sheet gives none."""
    site: str | None
    set: Literal["train", "test", "exclude"]
    fold: int | None
    """The fold of a training scan; None for all other scans."""
    labels: Mapping[str, int]
    """For each target, an index into its classes, or `UNKNOWN`."""
    metadata: Mapping[str, MetadataValue]
    cells: Mapping[str, str]
    """The whole row as text, keyed by column."""

    @cached_property
    def key(self) -> str:
        return make_safe_key(self.scan)


def make_safe_key(name: str) -> str:
    """Return a key for `name` that is safe as a file name and a wildcard, also on case-insensitive file systems."""
    prefix = re.sub(r"[^A-Za-z0-9_]+", "_", name)[:40]
    return f"{prefix}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def compute_stable_hash(*parts: object) -> int:
    """Return a 32-bit hash of `parts` that is the same in every process."""
    return int.from_bytes(hashlib.sha256("\0".join(map(str, parts)).encode()).digest()[:4])


def collect_labels(samples: Sequence[Sample], targets: Targets) -> Labels:
    classes = [[sample.labels[name] for name in targets] for sample in samples]
    return Labels(targets, np.array(classes, dtype=np.int64).reshape(len(samples), len(targets)))
