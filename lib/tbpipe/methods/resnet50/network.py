"""A pretrained backbone with one dense layer, applied to each slice."""

from torch import Tensor, nn

from tbpipe.networks.bags import SliceNetwork, StandardizedLinear
from tbpipe.networks.transfer import BackboneFeatures, TransferNetwork


class SliceResNet(SliceNetwork, TransferNetwork):
    head: StandardizedLinear

    def __init__(self, output_count: int, label_each_slice: bool, features: BackboneFeatures) -> None:
        super().__init__(output_count, label_each_slice)
        self.features = features
        self.head = StandardizedLinear(features.count, output_count)
        nn.init.zeros_(self.head.weight)

    def initialize_head(self, features: Tensor) -> None:
        # Adam moves every weight at the same rate, so with thousands of features the logits would diverge.
        self.head.fit_scaling(features.flatten(0, 1), gain=8 / self.features.count**0.5)

    def forward(self, bags: Tensor) -> Tensor:
        return self.head(self.features(bags))
