"""Training and applying any `BagNetwork`."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray

from tbpipe.networks.bags import BagNetwork
from tbpipe.networks.settings import TrainingSettings
from tbpipe.networks.training import Checkpoint, DataSource, Epoch, Schedule, train_network

STEPS_PER_EPOCH = 25
INITIALIZATION_SCAN_COUNT = 32

Batch = list[tuple[int, int, NDArray[np.intp] | slice]]
"""Scan indices, each with the index of a variant and the items that are taken from its bag."""


def fit_bags(
    network: BagNetwork,
    variants: Sequence[Sequence[NDArray]],
    y_true: NDArray[np.float32],
    settings: TrainingSettings,
    seed: int,
    device: torch.device,
    checkpoint: Checkpoint | None = None,
    items_per_step: int | None = None,
) -> list[Epoch]:
    """Train `network` on `y_true` (scan, output), and return its training curve.

    The first of `variants` has each scan's bag, and any others an augmented copy. A step draws one variant of each of
    its scans, and `items_per_step` of that bag's items, or all by default.
    """
    bags = variants[0]
    scan_count = len(bags)
    item_count = len(bags[0])
    network.set_class_weights(torch.from_numpy(y_true))
    examples = np.random.default_rng(seed).permutation(scan_count)[:INITIALIZATION_SCAN_COUNT].tolist()
    network.to(device).eval().initialize_from_data(torch.tensor(bags[index], device=device) for index in examples)

    epoch_count = math.ceil(settings.steps / STEPS_PER_EPOCH)
    epoch_shape = math.ceil(settings.steps / epoch_count), min(settings.scans_per_step, scan_count)

    def draw_batches(rng: np.random.Generator) -> list[Batch]:
        def draw_items() -> NDArray[np.intp] | slice:
            return rng.permutation(item_count)[:items_per_step] if items_per_step else slice(None)

        return [
            [(index, int(rng.integers(len(variants))), draw_items()) for index in step]
            for step in np.resize(rng.permutation(scan_count), epoch_shape).tolist()
        ]

    def read_batch(batch: Batch) -> Sequence[NDArray]:
        inputs = np.stack([variants[variant][index][items] for index, variant, items in batch])
        return inputs, y_true[[index for index, *_ in batch]]

    schedule = Schedule(epoch_count, settings.learning_rate, settings.weight_decay, anneal=True)
    return train_network(network, DataSource(draw_batches, read_batch), schedule, seed, device, checkpoint)


def predict_bags(network: BagNetwork, bags: Iterable[NDArray]) -> NDArray[np.float32]:
    """Return the (scan, branch, output) probabilities. Each scan has its own batch, so none depends on another."""
    device = network.prevalence.device
    outputs = (network.predict_proba(torch.tensor(bag, device=device)).cpu().numpy() for bag in bags)
    first = next(outputs)
    # A list would leave a small block per scan between freed ones, and fragment the heap.
    return np.fromiter(chain([first], outputs), np.dtype((np.float32, first.shape)))
