"""What a method is told besides its data."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from tbpipe.errors import InputError
from tbpipe.model_selection.nested import FINAL, Folds, HeldOut, RowMask, get_fit_name
from tbpipe.study.sample import compute_stable_hash
from tbpipe.study.targets import Targets


@dataclass(frozen=True, eq=False)
class Context:
    """The circumstances of one `Method.fit` or `Method.load`.

    Attributes
    ----------
    targets : dict
        The method's `Target` objects by name.
    seed : int
        A 32-bit seed that depends on the study's seed, the method's name and the held-out folds.
    folds : ndarray of int, shape (scan,)
        The fold of each scan that `fit` receives. A patient's scans share one, so use it for any inner split.
    device : str
        ``"cuda"`` if the method sets `uses_gpu` and the study has ``gpu: true``, and otherwise ``"cpu"``.
    """

    targets: Targets
    name: str = ""
    study_seed: int = 0
    folds: Folds = field(default_factory=lambda: np.empty(0, np.int64))
    held_out: HeldOut = FINAL
    device: str = "cpu"
    initial_weights_path: Path | None = None
    """The file of the artifact that `Method.get_initial_weights` returns."""
    locate_checkpoint: Callable[[str], Path] | None = None
    trusted_modules: Collection[str] | None = None
    """The modules that `load` may import. None, as within a study, allows all."""

    @property
    def method_seed(self) -> int:
        return compute_stable_hash(self.study_seed, self.name)

    @property
    def seed(self) -> int:
        return compute_stable_hash(self.method_seed, self.held_out)

    def get_checkpoint_path(self) -> Path | None:
        """Return a path for this fit's checkpoint, or None outside the workflow.

        A retried job gets the same path, unless its settings, code or inputs have changed.
        """
        return self.locate_checkpoint(get_fit_name(self.held_out)) if self.locate_checkpoint else None

    def select_fit(self, held_out: HeldOut, train_mask: RowMask) -> Self:
        return replace(self, held_out=held_out, folds=self.folds[train_mask])

    def disable_checkpoints(self) -> Self:
        return replace(self, locate_checkpoint=None)

    def is_trusted(self, module: str) -> bool:
        return self.trusted_modules is None or any(f"{module}.".startswith(f"{t}.") for t in self.trusted_modules)

    def require_module(self, module: str) -> None:
        """Raise `InputError` unless the caller has named `module`, or a package that contains it."""
        if not self.is_trusted(module):
            raise InputError(
                f"The method '{self.name}' needs the Python module '{module}', and a model never imports code by "
                f"itself. If you trust that module, pass --module {module}, or modules=['{module}'] to load_model."
            )
