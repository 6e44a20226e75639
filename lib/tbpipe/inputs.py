"""The base classes of everything that a method reads.

An `Input` is a description, such as "32 tiles per lung". The workflow computes each distinct one once, in the rule
that its `stage` names, and `tbpipe predict` computes the same one for a new scan through a `Case`.
"""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from tbpipe.imaging.scan import Mask, Scan
from tbpipe.settings import Settings

FeatureRow = Mapping[str, float | str | None]
"""One scan's features by name. None and NaN are missing values, and a string is a category."""


class Dependency(Settings):
    """Something that one rule computes for all methods that declare it with equal settings."""

    stage: ClassVar[str]
    """The name of that rule."""

    def __hash__(self) -> int:
        # pydantic's own hash fails for a setting that is a list or a dict.
        return hash(self.digest)

    @property
    def key(self) -> str:
        """A directory name that is unique to the class and its settings, such as ``tile_view-3f2a9c01de``."""
        return f"{re.sub(r'(?<=[a-z0-9])(?=[A-Z])', '_', type(self).__name__).lower()}-{self.digest}"


class Artifact(Dependency):
    """Weights or arrays that an input needs, obtained without labels and stored with the model."""

    role: ClassVar[str]
    """The field that names it in a model's manifest. A method has at most one artifact of each role."""
    suffix: ClassVar[str] = ""
    """Of its file. One without a suffix is a directory."""

    def create(self, path: Path, cases: Sequence[Case], seed: int, device: str) -> None:
        """Write the artifact for the training `cases` to `path`, in this process."""
        raise NotImplementedError

    def load(self, path: Path, device: str) -> Any:
        raise NotImplementedError

    def describe_caveat(self, method_name: str) -> str | None:
        """Return what a report must disclose about the scans that the artifact has seen."""
        return None


@dataclass(frozen=True)
class ArtifactStore:
    """The artifacts of one method, each loaded on first use."""

    paths: Mapping[str, Path] = field(default_factory=dict)
    """By `Artifact.role`."""
    device: str = "cpu"
    cache: dict[Path, Any] = field(default_factory=dict)
    """Stores may share one, since methods share artifacts."""

    def load(self, artifact: Artifact) -> Any:
        path = self.paths[artifact.role]
        if path not in self.cache:
            self.cache[path] = artifact.load(path, self.device)
        return self.cache[path]


class Input(Dependency):
    """Anything that `Method.get_inputs` may return."""


class ScanInput(Input):
    """An input that is computed for each scan without labels: an array or a `FeatureRow`."""

    is_control: ClassVar[bool] = False
    """Whether it hides the disease on purpose. A method that reads nothing else measures confounding."""

    def get_source(self) -> ScanInput | None:
        """Return the input that this one is computed from, if that is not the scan itself."""
        return None

    def get_artifact(self) -> Artifact | None:
        return None

    def evaluate(self, case: Case, artifacts: ArtifactStore) -> Any:
        """Compute the value for one scan."""
        raise NotImplementedError

    def list_chain(self) -> list[ScanInput]:
        """Return this input, its source, and that one's sources."""
        source = self.get_source()
        return [self, *(source.list_chain() if source else ())]

    def list_artifacts(self) -> list[Artifact]:
        return [artifact for link in self.list_chain() if (artifact := link.get_artifact())]


@dataclass(eq=False)
class Case:
    """One scan with the values that accompany it. It computes each input at most once."""

    load_lungs: Callable[[], tuple[Scan, Mask]]
    patient: str = ""
    providers: dict[ScanInput, Callable[[], Any]] = field(default_factory=dict)
    """The inputs that are supplied instead of computed, such as metadata or a view on disk."""
    _values: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @cached_property
    def lungs(self) -> tuple[Scan, Mask]:
        return self.load_lungs()

    def get_value(self, scan_input: ScanInput, artifacts: ArtifactStore) -> Any:
        if provide := self.providers.get(scan_input):
            return provide()
        # A saved model's settings have no paths, so equal settings may belong to different weights.
        key = scan_input, *(artifacts.paths[artifact.role] for artifact in scan_input.list_artifacts())
        if key not in self._values:
            self._values[key] = scan_input.evaluate(self, artifacts)
        return self._values[key]

    def release_lungs(self) -> None:
        """Free the scan's memory. The computed values stay."""
        vars(self).pop("lungs", None)
