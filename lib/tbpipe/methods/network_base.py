"""The base classes of the methods that train a network. torch is imported only to fit or load one."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from tbpipe.features.backbone import FrozenFeatures, PretrainedBackbone
from tbpipe.inputs import Input
from tbpipe.io.arrays import load_json, save_json
from tbpipe.methods.base import Method, MethodSet
from tbpipe.methods.context import Context
from tbpipe.methods.data import InputData, LazyArrays, MethodOutput
from tbpipe.model_selection.nested import FINAL
from tbpipe.networks.settings import AugmentationSettings, BackboneSettings, PoolingMode, TrainingSettings
from tbpipe.study.targets import Labels, Targets, expand_ordinal_targets
from tbpipe.views.acquisition import AcquisitionSettings
from tbpipe.views.base import View
from tbpipe.views.planning import CohortProperties
from tbpipe.views.slices import SliceView

if TYPE_CHECKING:
    from tbpipe.networks.bags import BagNetwork

ScanScore = Literal["odds", "mean", "max", "votes", "majority"]

BAGS = "bags"
"""The name of the input that a network predicts from. Any others are augmented copies of it, for training."""
WEIGHTS_FILE = "network.safetensors"
SHAPE_FILE = "network.json"


class NetworkMethod(Method):
    """A method that trains the `BagNetwork` that `build_network` returns."""

    has_user_code: ClassVar[bool] = False
    learns_grades: ClassVar[bool] = False
    """Whether it has an output for each grade of an ordinal target, or one for the binary cut."""

    training: TrainingSettings = TrainingSettings()
    average_folds: bool = False
    """Whether new scans get the mean of the networks without each fold, instead of one network on all scans."""

    def build_network(self, targets: Targets, item_shape: tuple[int, ...]) -> BagNetwork:
        """Return an untrained network for `targets`, whose bags have items of `item_shape`."""
        raise NotImplementedError

    def build_cut_network(self, output_indices: Sequence[int]) -> BagNetwork:
        """Return `network_` with one more output for each further cut of the outputs at `output_indices`."""
        from tbpipe.networks.cumulative_link import CumulativeLinkNetwork

        return CumulativeLinkNetwork(self.network_, output_indices)

    def get_items_per_step(self) -> int | None:
        return None

    def list_variants(self, X: InputData, targets: Targets) -> list[Sequence[NDArray]]:
        """Return the training scans' bags, and then each augmented copy of them."""
        return [X[name] for name in self.get_inputs()]

    def list_required_inputs(self, column: str | None = None) -> list[str]:
        return [BAGS]

    def fit(self, X: InputData, y: Labels, context: Context) -> None:
        from tbpipe.networks.averaging import AveragedNetwork

        folds = np.unique(context.folds).tolist()
        if not self.average_folds or context.held_out != FINAL or len(folds) < 2:
            self._fit_network(X, y, context)
            return
        networks: list[BagNetwork] = []
        for fold in folds:
            # With its seed and scans, each is the network that cross-validation scored on `fold`.
            train_mask = context.folds != fold
            self._fit_network(X.select_rows(train_mask), y[train_mask], context.select_fit((fold,), train_mask))
            networks.append(self.network_)
        self.network_: BagNetwork = AveragedNetwork(networks)

    def list_networks(self) -> list[BagNetwork]:
        """Return the trained network, or each one of an average."""
        return list(self.network_) if isinstance(self.network_, Iterable) else [self.network_]

    def _fit_network(self, X: InputData, y: Labels, context: Context) -> None:
        import torch

        from tbpipe.networks.supervised import fit_bags
        from tbpipe.networks.training import Checkpoint
        from tbpipe.networks.weights import load_weights

        torch.manual_seed(context.seed)
        self._create_network(y.targets, X[BAGS][0].shape[1:])
        if context.initial_weights_path:
            load_weights(self.network_.get_submodule("features.backbone"), context.initial_weights_path)
        network = self.network_
        labels = Labels(self._get_output_targets(y.targets), y.classes)
        y_true = labels.binary
        output_indices, cut_labels = labels.encode_other_cuts()
        if output_indices and self.training.all_grades:
            network = self.build_cut_network(output_indices)
            y_true = np.hstack([y_true, cut_labels])
        checkpoint_path = context.get_checkpoint_path()
        self.curve_ = fit_bags(
            network,
            self.list_variants(X, y.targets),
            y_true,
            self.training,
            context.seed,
            torch.device(context.device),
            Checkpoint(checkpoint_path) if checkpoint_path else None,
            self.get_items_per_step(),
        )

    def predict_outputs(self, X: InputData) -> NDArray[np.float32]:
        from tbpipe.networks.supervised import predict_bags

        return predict_bags(self.network_, X[BAGS])

    def pool_outputs(self, outputs: NDArray, targets: Targets) -> NDArray[np.float32]:
        from tbpipe.methods.pooling import average_branches

        return average_branches(outputs, targets)

    def predict_proba(self, X: InputData) -> NDArray[np.float32]:
        return self.pool_outputs(self.predict_outputs(X), self.targets_)

    def save(self, directory: Path) -> None:
        from tbpipe.networks.weights import save_weights

        save_weights(self.network_, directory / WEIGHTS_FILE)
        save_json(directory / SHAPE_FILE, {"item_shape": self.item_shape_, "network_count": len(self.list_networks())})

    def load(self, directory: Path, context: Context) -> None:
        from tbpipe.networks.averaging import AveragedNetwork
        from tbpipe.networks.weights import load_weights

        description = load_json(directory / SHAPE_FILE)
        self._create_network(context.targets, tuple(description["item_shape"]))
        if (network_count := description.get("network_count", 1)) > 1:
            self.network_ = AveragedNetwork([deepcopy(self.network_) for _ in range(network_count)])
        load_weights(self.network_, directory / WEIGHTS_FILE)
        self.network_.to(context.device)

    def get_training_curve(self) -> list[dict[str, float]]:
        return self.curve_

    def _create_network(self, targets: Targets, item_shape: tuple[int, ...]) -> None:
        self.targets_ = targets
        self.item_shape_ = item_shape
        self.network_ = self.build_network(self._get_output_targets(targets), item_shape)

    def _get_output_targets(self, targets: Targets) -> Targets:
        return expand_ordinal_targets(targets) if self.learns_grades else targets


class ViewMethod(NetworkMethod):
    """A network on a view."""

    uses_gpu: ClassVar[bool] = True

    acquisition: AcquisitionSettings = AcquisitionSettings()

    def get_view(self) -> View:
        raise NotImplementedError

    def get_inputs(self) -> Mapping[str, Input]:
        view = self.get_view()
        copies = {f"{BAGS}_{index}": copy for index, copy in enumerate(self.acquisition.list_copies(view), start=1)}
        return {name: self.get_bag_input(source) for name, source in {BAGS: view, **copies}.items()}

    def get_fit_settings(self) -> Self:
        return self if self.acquisition.copies else self.model_copy(update={"acquisition": AcquisitionSettings()})

    def plan_settings(self, cohort: CohortProperties) -> dict[str, Any]:
        view = self.get_view()
        planned = view.model_copy(update=view.plan_settings(cohort)).model_dump(mode="json")
        changes = {key: value for key, value in planned.items() if value != view.model_dump(mode="json")[key]}
        return {section: changes for section, value in self if value is view and changes}

    def get_bag_input(self, view: View) -> Input:
        """Return what the network reads of `view`."""
        return view


class ImageMethod(ViewMethod):
    """A network on a view of images or volumes, which training transforms at random."""

    augmentation: AugmentationSettings = AugmentationSettings()


class TransferMethod(ImageMethod):
    """A head on a pretrained backbone. The features of a frozen backbone are computed once, for all fits."""

    pooling: ClassVar[PoolingMode]
    max_upsampling: ClassVar[float] = 1
    """How much a plan enlarges coarse scans, since a backbone's first layers discard resolution."""

    backbone: BackboneSettings = BackboneSettings()

    def plan_settings(self, cohort: CohortProperties) -> dict[str, Any]:
        return super().plan_settings(cohort.model_copy(update={"pixel_mm": cohort.pixel_mm / self.max_upsampling}))

    def get_bag_input(self, view: View) -> Input:
        if not self.backbone.frozen:
            return view
        return FrozenFeatures(view=view, backbone=PretrainedBackbone.from_settings(self.backbone), pooling=self.pooling)

    def get_initial_weights(self) -> PretrainedBackbone | None:
        return None if self.backbone.frozen else PretrainedBackbone.from_settings(self.backbone)

    def get_fit_settings(self) -> Self:
        method = super().get_fit_settings()
        return method.model_copy(update={"augmentation": AugmentationSettings()}) if self.backbone.frozen else method


class SliceMethod(ImageMethod):
    """A network that classifies each slice."""

    learns_grades: ClassVar[bool] = True

    slices: SliceView = SliceView()
    supervision: Literal["scan", "slice"] = "scan"
    """Whether a scan's label applies to its slices together, or to each one as in the paper."""
    slices_per_step: PositiveInt | None = None
    """How many of a scan's slices a training step draws. By default, all."""
    scan_score: ScanScore = "odds"
    mirror: bool = False
    """Whether training also sees each scan mirrored from left to right. It never does if a target has a `side`.

    It is off by default, because a label can depend on the side without its target saying so.
    """

    def get_view(self) -> SliceView:
        return self.slices

    def get_items_per_step(self) -> int | None:
        return self.slices_per_step

    def list_variants(self, X: InputData, targets: Targets) -> list[Sequence[NDArray]]:
        variants = super().list_variants(X, targets)
        # Mirroring only reorders sagittal slices, and their order does not enter the loss.
        if not self.mirror or self.slices.axis == "sagittal" or any(target.side for target in targets.values()):
            return variants
        rows = range(X.scan_count)
        return [*variants, *(LazyArrays([partial(_load_mirrored, bags, row) for row in rows]) for bags in variants)]

    def get_fit_settings(self) -> Self:
        return super().get_fit_settings().model_copy(update={"scan_score": "odds"})

    def pool_outputs(self, outputs: NDArray, targets: Targets) -> NDArray[np.float32]:
        from tbpipe.methods.pooling import pool_slices

        return pool_slices(outputs, targets, self.scan_score)

    def score_slices(self, outputs: NDArray, targets: Targets) -> NDArray[np.float32]:
        """Convert one scan's `outputs` to the (slice, column) probabilities of each slice alone."""
        from tbpipe.methods.pooling import pool_slices

        return pool_slices(outputs[:, None], targets, "mean")


class SecondStageMethod(Method):
    """A method that learns from the (slice, class) outputs of a `SliceMethod`."""

    network: str

    def get_inputs(self) -> Mapping[str, Input]:
        return {BAGS: MethodOutput(method=self.network, level="outputs")}

    def resolve_references(self, name: str, study: MethodSet) -> Self:
        if not isinstance(study.methods.get(self.network), SliceMethod):
            raise ValueError(
                f"network: '{self.network}' is not a slice method of this study. "
                f"Add '{self.network}' to `methods`, name another network, or remove '{name}'."
            )
        return self


def _load_mirrored(bags: Sequence[NDArray], index: int) -> NDArray:
    """Flip a bag of images. In a bag of frozen features, swap the adjacent values of the left and the right half."""
    bag = bags[index]
    return bag[..., ::-1] if bag.ndim > 2 else bag.reshape(len(bag), -1, 2)[..., ::-1].reshape(bag.shape)
