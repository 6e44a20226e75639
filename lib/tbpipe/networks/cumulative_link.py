"""Training on all grades of an ordinal target, by a proportional-odds model."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tbpipe.networks.bags import BagNetwork


class CumulativeLinkNetwork(BagNetwork):
    """Appends to `network` one output per further cut: the logit at `output_indices` plus a learned offset.

    It exists only during training, so the saved network has one output per target.
    """

    def __init__(self, network: BagNetwork, output_indices: Sequence[int]) -> None:
        super().__init__(len(network.prevalence) + len(output_indices))
        self.network = network
        self.mixed_precision_on_cpu = network.mixed_precision_on_cpu
        self.output_indices = list(output_indices)
        self.offsets = nn.Parameter(torch.zeros(len(output_indices)))

    def forward(self, bags: Tensor) -> Tensor:
        logits = self.network.pool_for_loss(self.network(bags).float())
        return torch.cat([logits, logits[..., self.output_indices] + self.offsets], dim=-1)

    def initialize_from_data(self, bags: Iterable[Tensor]) -> None:
        self.network.initialize_from_data(bags)

    def set_class_weights(self, y_true: Tensor) -> None:
        """Leave the further cuts unweighted, since an extreme grade has few scans and their labels are noisy."""
        output_count = len(self.network.prevalence)
        super().set_class_weights(y_true)
        self.network.set_class_weights(y_true[:, :output_count])
        self.positive_weight[:] = 1
        self.positive_weight[:output_count] = self.network.positive_weight

    def get_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        cut_group = {"params": list(self.parameters(recurse=False)), "lr": learning_rate}
        return [*self.network.get_parameter_groups(learning_rate), cut_group]
