"""Lesion extent, learned from scan labels: a network scores every patch, and a scan by its affected fractions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from tbpipe.methods.data import InputData
from tbpipe.methods.network_base import BAGS, ViewMethod
from tbpipe.networks.settings import TrainingSettings
from tbpipe.study.targets import Targets
from tbpipe.views.patches import PatchView

if TYPE_CHECKING:
    from tbpipe.methods.extent.network import ExtentCutNetwork, ExtentNetwork


class ExtentMethod(ViewMethod):
    patches: PatchView = PatchView()
    hidden: PositiveInt = 24
    training: TrainingSettings = TrainingSettings(steps=600, scans_per_step=12, learning_rate=1e-2)
    average_folds: bool = True

    def get_view(self) -> PatchView:
        return self.patches

    def build_network(self, targets: Targets, item_shape: tuple[int, ...]) -> ExtentNetwork:
        from tbpipe.methods.extent.network import ExtentNetwork
        from tbpipe.networks.output_heads import OutputHeads

        return ExtentNetwork(OutputHeads(targets), item_shape[-1], self.hidden)

    def build_cut_network(self, output_indices: Sequence[int]) -> ExtentCutNetwork:
        from tbpipe.methods.extent.network import ExtentCutNetwork

        return ExtentCutNetwork(cast("ExtentNetwork", self.network_), output_indices)

    def compute_attention(self, X: InputData) -> NDArray[np.float32]:
        """Return the patch weights (column, side, slab, y, x) of the only scan in `X`."""
        import torch

        networks = cast("list[ExtentNetwork]", self.list_networks())
        return torch.stack([network.compute_heatmap(torch.tensor(X[BAGS][0])) for network in networks]).mean(0).numpy()
