"""The mapping from the output heads of a per-lung network to probability columns."""

import torch
from torch import Tensor, nn

from tbpipe.imaging.scan import SIDES
from tbpipe.study.targets import Targets


class OutputHeads(nn.Module):
    """The left and the right target of one finding share a head, which doubles its training examples."""

    def __init__(self, targets: Targets) -> None:
        super().__init__()
        heads: dict[tuple[str, ...], int] = {}
        head_indices = []
        is_other_side = []
        for name, target in targets.items():
            group = ("finding", target.finding) if target.side and target.finding else ("target", name)
            for column in range(target.membership.shape[1]):
                head_indices.append(heads.setdefault((*group, str(column)), len(heads)))
                is_other_side.append([target.side not in (None, side) for side in SIDES])
        self.count = len(heads)
        self.head_indices: Tensor = nn.Buffer(torch.tensor(head_indices), persistent=False)
        self.is_other_side: Tensor = nn.Buffer(torch.tensor(is_other_side).T, persistent=False)

    def forward(self, logits: Tensor, fill_value: float = -torch.inf) -> Tensor:
        """Map (scan, side, head) to (scan, side, column), with `fill_value` for the other side of a sided target."""
        return logits.float()[..., self.head_indices].masked_fill(self.is_other_side, fill_value)
