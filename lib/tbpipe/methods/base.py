"""The `Method` interface."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from tbpipe.inputs import Artifact, Input, ScanInput
from tbpipe.methods.context import Context
from tbpipe.methods.data import InputData, MethodOutput
from tbpipe.settings import Settings
from tbpipe.study.targets import Labels, Targets, normalize_probabilities

if TYPE_CHECKING:
    from tbpipe.methods.cross_validation import CurveCallback
    from tbpipe.views.planning import CohortProperties


@dataclass(frozen=True)
class MethodSet:
    """The methods of one study, as `Method.resolve_references` sees them."""

    methods: Mapping[str, Method]
    extra_names: Collection[str] = ()
    """The methods that a further config file added to those of ``config/config.yaml``."""


class Method(Settings):
    """A way to learn probabilities from scans. The workflow, `ScanClassifier` and `predict` all call this interface.

    A subclass declares its settings as annotated attributes with defaults, which become its keys in the config. It
    implements `get_inputs`, `fit`, `predict_proba`, `save` and `load`. As in scikit-learn, it keeps what it learns in
    attributes whose names end with an underscore. Each fit gets a new instance, and only the labels that it may see.

    Attributes
    ----------
    kind : str
        A built-in kind, or ``"module:Class"``.
    targets : tuple of str
        The targets that it predicts. By default, all.
    uses_gpu : bool
        A class variable. If true, the rules `fit_folds`, `fit_final` and `apply_network` run the method, and ask for a
        GPU in a study with ``gpu: true``. A method that reads a `MethodOutput` always runs on the CPU.
    """

    uses_gpu: ClassVar[bool] = False
    is_ensemble: ClassVar[bool] = False
    selects_inputs: ClassVar[bool] = False
    """Whether `list_required_inputs` and `list_required_columns` depend on the fit."""
    has_user_code: ClassVar[bool] = True
    """Whether it runs code from outside tbpipe, whose memory use and stored values are unknown."""

    kind: str = ""
    targets: tuple[str, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name.endswith("_"):
            object.__setattr__(self, name, value)
        else:
            raise AttributeError(f"The settings of a Method are read-only. Name the attribute '{name.strip('_')}_'.")

    def get_inputs(self) -> Mapping[str, Input]:
        """Declare what the method reads.

        Returns
        -------
        dict
            From names of your choice to `View`, `FeatureExtractor` or `MethodOutput` objects.
        """
        raise NotImplementedError

    def fit(self, X: InputData, y: Labels, context: Context) -> None:
        """Learn from the training scans of one fit.

        Parameters
        ----------
        X : InputData
            The values of `get_inputs`, by name.
        y : Labels
            ``y.binary`` has shape (scan, column), and holds 1, 0, or NaN for an unknown label. A column may have only
            one class.
        context : Context
            The seed, the device and the scans' folds.
        """
        raise NotImplementedError

    def predict_proba(self, X: InputData) -> NDArray[np.floating]:
        """Return the probabilities of the scans in `X`, with shape (scan, column) like ``y.binary``."""
        raise NotImplementedError

    def save(self, directory: Path) -> None:
        """Write what `fit` learned into the empty `directory`, which becomes part of ``results/model``."""
        raise NotImplementedError

    def load(self, directory: Path, context: Context) -> None:
        """Restore what `save` wrote, so that `predict_proba` gives the same results."""
        raise NotImplementedError

    # The remaining methods have defaults.

    def predict_outputs(self, X: InputData) -> NDArray[np.floating]:
        """Return the (scan, ...) array that a second stage learns from, such as one row per slice."""
        return self.predict_proba(X)

    def pool_outputs(self, outputs: NDArray, targets: Targets) -> NDArray[np.float32]:
        """Convert `predict_outputs`, with any leading axes, to probabilities. This must not need the fit."""
        return normalize_probabilities(outputs, targets)

    def cross_validate(self, X: InputData, y: Labels, context: Context, on_curve: CurveCallback) -> NDArray:
        """Return the nested array of `predict_outputs`. An override sees all labels, and must keep them apart."""
        from tbpipe.methods.cross_validation import run_cv_fits

        return run_cv_fits(self, X, y, context, on_curve)

    def resolve_references(self, name: str, study: MethodSet) -> Self:
        """Check and complete the settings that name other methods. Raise `ValueError` if they are invalid."""
        return self

    def get_fit_settings(self) -> Self:
        """Reset the settings that `fit` and `predict_outputs` do not read, so that changing them retrains nothing."""
        return self

    def plan_settings(self, cohort: CohortProperties) -> dict[str, Any]:
        """Return the settings that should change for `cohort`, as they would be written in a config."""
        return {}

    def get_initial_weights(self) -> Artifact | None:
        """Return the artifact that `fit` starts from, and finds at `Context.initial_weights_path`."""
        return None

    def list_required_inputs(self, column: str | None = None) -> list[str]:
        """Return the names of the inputs that the prediction of `column`, or of any column, depends on."""
        return list(self.get_inputs())

    def list_required_columns(self, input_name: str) -> list[str] | None:
        """Return the columns of a table that prediction reads, or None for all."""
        return None

    def get_training_curve(self) -> list[dict[str, float]] | None:
        """Return one ``{"epoch": ..., "loss": ...}`` per epoch of the last `fit`, for the report."""
        return None

    def describe_selection(self) -> dict[str, str]:
        """Return what the last `fit` selected for each probability column, for the report."""
        return {}

    def describe_retained_data(self) -> dict[str, str]:
        """Return what `save` stores of single training scans, each with its details, for the model card."""
        description = "**A user's method**, whose files may hold values of training scans."
        return {description: self.kind} if self.has_user_code else {}

    # Helpers for the callers of this interface.

    def clone(self) -> Self:
        """Return an unfitted instance with the same settings."""
        return type(self).model_construct(**{name: getattr(self, name) for name in type(self).model_fields})

    def list_files(self) -> list[Path]:
        """Return the settings that are paths. A change of their content reruns the method."""
        return [value for name in type(self).model_fields if isinstance(value := getattr(self, name), Path)]

    def list_scan_inputs(self) -> list[ScanInput]:
        return [value for value in self.get_inputs().values() if isinstance(value, ScanInput)]

    @property
    def is_control(self) -> bool:
        """Whether all that it reads of a scan hides the disease."""
        scan_inputs = self.list_scan_inputs()
        return bool(scan_inputs) and all(scan_input.is_control for scan_input in scan_inputs)

    def list_first_stages(self) -> list[str]:
        """Return the names of the methods whose outputs it reads."""
        return [value.method for value in self.get_inputs().values() if isinstance(value, MethodOutput)]

    def list_artifacts(self) -> list[Artifact]:
        """Return the artifacts that its inputs need."""
        return list(dict.fromkeys(a for scan_input in self.list_scan_inputs() for a in scan_input.list_artifacts()))


class LearnedInput(Input):
    """A first stage that is not a method of its own. It exists only in training, as a nested array."""

    def get_source(self) -> ScanInput:
        raise NotImplementedError

    def predict_held_out(self, values: Any, y: Labels, context: Context) -> NDArray:
        """Fit on the scans outside `context.held_out`, and return predictions for the others.

        `values` and `y` cover all training scans.
        """
        raise NotImplementedError
