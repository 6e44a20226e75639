"""An LSTM over the sequence of a slice network's outputs."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from tbpipe.networks.bags import BagNetwork, StandardizedLinear


class SliceLstm(BagNetwork):
    mixed_precision_on_cpu = False

    def __init__(self, input_count: int, hidden: int, output_count: int) -> None:
        super().__init__(output_count)
        self.embed = StandardizedLinear(input_count, hidden)
        self.lstm = nn.LSTM(hidden, hidden, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * hidden, output_count)

    def initialize_from_data(self, bags: Iterable[Tensor]) -> None:
        self.embed.fit_scaling(torch.cat(list(bags)).logit(eps=1e-6))

    def forward(self, bags: Tensor) -> Tensor:
        # A finding may lie in any slice, so all states are pooled instead of reading only the last.
        states, _ = self.lstm(self.embed(bags.logit(eps=1e-6)))
        return self.head(states.amax(1, keepdim=True))
