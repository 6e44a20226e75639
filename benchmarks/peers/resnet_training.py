"""A few training steps of all of ResNet-50's layers. Both keep the pretrained batch statistics."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peers.resnet import SETTINGS, TimmBackbone, compute_slices
from benchmarks.peers.timing import Row, Setup, allow_tf32, time_interleaved
from tbpipe.networks.devices import get_training_dtype, select_device
from tbpipe.networks.pretrained import load_pretrained_backbone
from tbpipe.networks.training import DataSource, Network, Schedule, train_network

LEARNING_RATE = 1e-5


class Classifier(Network):
    def __init__(self, backbone: nn.Module, *backbone_arguments: str) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.backbone = backbone
        self.backbone_arguments = backbone_arguments
        self.head = nn.Linear(4 * 2048, 1)

    def compute_loss(self, *batch: Tensor) -> Tensor:
        logits = self.head(self.backbone(batch[0] / 255, *self.backbone_arguments))
        return functional.binary_cross_entropy_with_logits(logits.float(), batch[1])


def run_comparison(setup: Setup) -> Iterator[Row]:
    device = select_device(setup.gpu)
    step_count = 10 if setup.gpu else 2
    slice_count = 400 if setup.gpu else 32  # 400 is the batch size of preset `full`
    indices = np.arange(slice_count) % 32
    batch = compute_slices(setup)[indices], np.float32(indices[:, None] < 16)
    network = Classifier(load_pretrained_backbone(SETTINGS), "halves")
    peer_network = Classifier(TimmBackbone()).to(device).eval()

    def train_with_tbpipe() -> float:
        data = DataSource(lambda _: range(step_count), lambda _: batch)
        return train_network(network, data, Schedule(1, LEARNING_RATE), 0, device)[0]["loss"]

    @allow_tf32()
    def train_with_timm() -> float:
        optimizer = torch.optim.AdamW(peer_network.parameters(), LEARNING_RATE, weight_decay=0)
        loss_sum = 0.0
        for _ in range(step_count):
            loss = peer_network.compute_loss(*(torch.from_numpy(array).to(device) for array in batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss_sum += loss.item()
        return loss_sum / step_count

    ours, peer = time_interleaved(train_with_tbpipe, train_with_timm, round_count=3)
    workload = f"ResNet-50 training, ours in {str(get_training_dtype(device)).removeprefix('torch.')}, per slice"
    times = peer.seconds / step_count / slice_count, ours.seconds / step_count / slice_count
    agreement = f"last loss {ours.result:.3f}, timm's {peer.result:.3f}"
    yield Row(workload, "timm", *times, agreement, abs(ours.result / peer.result - 1) < 0.05)
