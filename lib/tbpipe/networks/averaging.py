"""Several trained networks as one."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from tbpipe.networks.bags import BagNetwork


class AveragedNetwork(BagNetwork):
    """Predicts the mean log-odds of `networks`."""

    def __init__(self, networks: Sequence[BagNetwork]) -> None:
        super().__init__(len(networks[0].prevalence))
        self.networks = nn.ModuleList(networks)
        self.to(networks[0].prevalence.device)

    def __iter__(self) -> Iterator[BagNetwork]:
        return cast("Iterator[BagNetwork]", iter(self.networks))

    def predict_proba(self, bag: Tensor) -> Tensor:
        return torch.stack([network.predict_proba(bag) for network in self]).logit(eps=1e-7).mean(0).sigmoid()
