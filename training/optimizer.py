"""Muon for convolution kernels. torch.optim.Muon takes only matrices, and needs bfloat16, which is slow on CPUs."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.05


class KernelMuon(torch.optim.Optimizer):
    """Nesterov momentum whose update is orthogonalized, and scaled to the root mean square of AdamW's."""

    def __init__(self, kernels: Iterable[Tensor]) -> None:
        super().__init__(kernels, {"lr": 1e-3})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for kernel in group["params"]:
            velocity = self.state[kernel].setdefault("velocity", torch.zeros_like(kernel))
            velocity.lerp_(kernel.grad, 1 - MOMENTUM)
            update = orthogonalize_matrix(kernel.grad.lerp(velocity, MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * WEIGHT_DECAY)
            kernel.sub_(update.view(kernel.shape), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move all singular values towards 1 by five Newton-Schulz iterations."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
