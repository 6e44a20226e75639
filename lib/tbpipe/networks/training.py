"""The one training loop."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tbpipe.io.files import write_atomically
from tbpipe.networks.devices import CPU, get_training_dtype
from tbpipe.networks.loading import load_batches

log = logging.getLogger(__name__)

Epoch = dict[str, float]
"""One row of a training curve: `epoch`, `loss`, and `validation_loss` where there is one."""


class Network(nn.Module):
    """The interface that the training loop calls."""

    mixed_precision_on_cpu = True
    """False for networks so small that converting their tensors costs more than it saves."""

    def compute_loss(self, *batch: Tensor) -> Tensor:
        raise NotImplementedError

    def get_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [{"params": [p for p in self.parameters() if p.requires_grad], "lr": learning_rate}]


@dataclass(frozen=True)
class DataSource[Batch]:
    """Drawing batches is separate from reading them, so that prefetching does not affect the random state."""

    draw_batches: Callable[[np.random.Generator], Sequence[Batch]]
    """The batches of one epoch."""
    read_batch: Callable[[Batch], Sequence[np.ndarray]]
    validation_batches: Sequence[Batch] = ()


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rate: float
    weight_decay: float = 0
    anneal: bool = False
    """Warm the learning rate up, then lower it to zero along a cosine."""
    patience: int | None = None
    """Stop after this many epochs without a clearly better validation loss."""
    min_improvement: float = 0.002


@dataclass(frozen=True)
class Checkpoint:
    """The file that an interrupted training resumes from, and the minimum time between saves."""

    path: Path
    interval_s: float = 20


def train_network[Batch](
    network: Network,
    data: DataSource[Batch],
    schedule: Schedule,
    seed: int,
    device: torch.device = CPU,
    checkpoint: Checkpoint | None = None,
) -> list[Epoch]:
    """Train with AdamW and return the curve. With validation batches, the best epoch's weights are kept."""
    network.to(device)
    dtype = get_training_dtype(device) if device != CPU or network.mixed_precision_on_cpu else torch.float32
    groups = network.get_parameter_groups(schedule.learning_rate)
    optimizer = torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)
    max_rates = [group["lr"] for group in optimizer.param_groups]
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    stateful: dict[str, Any] = {"network": network, "optimizer": optimizer, "scaler": scaler}

    curve: list[Epoch] = []
    best: dict[str, Tensor] | None = None
    if checkpoint and checkpoint.path.exists():
        state = torch.load(checkpoint.path, map_location=device, weights_only=True)
        curve = state["curve"]
        best = state["best"]
        for name, component in stateful.items():
            # The scaler's state is empty if the previous GPU had bfloat16.
            if state[name]:
                component.load_state_dict(state[name])
        log.info("resuming after epoch %d", len(curve))

    saved_at = time.monotonic()
    while not _is_finished(curve, schedule):
        # Every epoch has its own seed, so a resumed training draws what an uninterrupted one would.
        rng = np.random.default_rng([seed, len(curve)])
        torch.manual_seed(int(rng.integers(2**63)))
        batches = data.draw_batches(rng)
        network.train()
        loss_sum = torch.zeros((), device=device)
        for step, batch in enumerate(load_batches(data.read_batch, batches, device)):
            if schedule.anneal:
                factor = _compute_annealing_factor((len(curve) + (step + 0.5) / len(batches)) / schedule.epochs)
                for group, max_rate in zip(optimizer.param_groups, max_rates, strict=True):
                    group["lr"] = max_rate * factor
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                loss = network.compute_loss(*batch)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            loss_sum += loss.detach()

        epoch = {"epoch": len(curve) + 1, "loss": loss_sum.item() / len(batches)}
        if data.validation_batches:
            epoch["validation_loss"] = _compute_validation_loss(network, data, device)
            if all(epoch["validation_loss"] < earlier["validation_loss"] for earlier in curve):
                best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        if not all(map(math.isfinite, epoch.values())):
            raise FloatingPointError(
                f"The loss became NaN or infinite in epoch {len(curve) + 1}. Lower the learning rate."
            )
        curve.append(epoch)
        log.info("%s", "  ".join(f"{name} {value:.4g}" for name, value in epoch.items()))

        if checkpoint and (_is_finished(curve, schedule) or time.monotonic() - saved_at >= checkpoint.interval_s):
            state = {name: component.state_dict() for name, component in stateful.items()}
            with write_atomically(checkpoint.path) as temporary_path:
                torch.save(state | {"curve": curve, "best": best}, temporary_path)
            saved_at = time.monotonic()

    if best:
        network.load_state_dict(best)
    network.eval()
    return curve


def _is_finished(curve: list[Epoch], schedule: Schedule) -> bool:
    if len(curve) >= schedule.epochs:
        return True
    losses = [epoch["validation_loss"] for epoch in curve if "validation_loss" in epoch]
    if schedule.patience is None or len(losses) <= schedule.patience:
        return False
    return min(losses[-schedule.patience :]) > min(losses[: -schedule.patience]) * (1 - schedule.min_improvement)


def _compute_annealing_factor(progress: float) -> float:
    return min(progress / 0.1, 1) * (1 + math.cos(math.pi * progress)) / 2


@torch.no_grad()
def _compute_validation_loss[Batch](network: Network, data: DataSource[Batch], device: torch.device) -> float:
    network.eval()
    batches = load_batches(data.read_batch, data.validation_batches, device)
    losses, sizes = zip(*((network.compute_loss(*batch).item(), len(batch[0])) for batch in batches), strict=True)
    return float(np.average(losses, weights=sizes))
