"""From batches on disk to tensors on the device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from tbpipe.networks.devices import CPU


def load_batches[Batch](
    read_batch: Callable[[Batch], Sequence[np.ndarray]], batches: Iterable[Batch], device: torch.device
) -> Iterator[list[Tensor]]:
    """On a GPU, the next batch is read while this one trains. On the CPU that would take a thread from training."""

    def read_tensors(batch: Batch) -> list[Tensor]:
        return [torch.from_numpy(array) for array in read_batch(batch)]

    def read_pinned_tensors(batch: Batch) -> list[Tensor]:
        # A copy from pageable memory would wait until the GPU has finished all its work.
        return [tensor.pin_memory() for tensor in read_tensors(batch)]

    for batch in map(read_tensors, batches) if device == CPU else prefetch_batches(read_pinned_tensors, batches):
        yield [tensor.to(device, non_blocking=True) for tensor in batch]


def prefetch_batches[Batch, Result](
    read_batch: Callable[[Batch], Result], batches: Iterable[Batch]
) -> Iterator[Result]:
    """Map `read_batch` over `batches` in a thread, one batch ahead of the consumer."""
    with ThreadPoolExecutor(1) as executor:
        yield from executor.map(read_batch, batches, buffersize=1)
