"""A frozen ResNet-50's features of one scan's 50 slices."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.peers.resnet import SETTINGS, TimmBackbone, compute_slices
from benchmarks.peers.timing import Row, Setup, time_interleaved
from tbpipe.networks.backbones import FrozenBackbone
from tbpipe.networks.devices import select_device
from tbpipe.networks.pretrained import load_pretrained_backbone
from tbpipe.networks.weights import save_weights


def run_comparison(setup: Setup) -> Iterator[Row]:
    device = select_device(setup.gpu)
    slices = compute_slices(setup)
    with tempfile.TemporaryDirectory() as scratch:
        weights_path = Path(scratch, "weights.safetensors")
        save_weights(load_pretrained_backbone(SETTINGS), weights_path)
        frozen = FrozenBackbone(SETTINGS, weights_path, device)
    peer_network = TimmBackbone().to(device)
    with torch.inference_mode():
        ours, peer = time_interleaved(
            lambda: frozen.extract_features(slices, "halves"),
            lambda: peer_network(torch.tensor(slices, device=device) / 255).cpu().numpy(),
            round_count=21 if setup.gpu else 3,
        )
    difference = np.abs(ours.result - peer.result).max() / peer.result.max()
    times = peer.seconds / len(slices), ours.seconds / len(slices)
    workload = "ResNet-50 inference at 199², float32, per slice"
    yield Row(workload, "timm", *times, f"within {difference:.0e} of the maximum", difference < 1e-4)
