"""The inputs of both ResNet-50 comparisons: a scan's slices, and timm's unmodified network."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peers.timing import Setup
from benchmarks.scans import create_resampled_scan
from tbpipe.imaging.slabs import Images
from tbpipe.networks.pretrained import fetch_weights
from tbpipe.networks.settings import BackboneSettings
from tbpipe.views.slices import SliceView

SETTINGS = BackboneSettings()


def compute_slices(setup: Setup) -> Images:
    return SliceView().compute(*create_resampled_scan(setup.scan_path, (256, 256, 100)))


class TimmBackbone(nn.Module):
    """Maps images in 0-1 to the features that tbpipe's `resnet50` reads."""

    def __init__(self) -> None:
        super().__init__()
        weights = {"file": str(fetch_weights(SETTINGS))}
        self.model = timm.create_model(SETTINGS.name, pretrained=True, pretrained_cfg_overlay=weights, num_classes=0)
        self.mean = nn.Buffer(torch.tensor(self.model.pretrained_cfg["mean"]).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(self.model.pretrained_cfg["std"]).view(3, 1, 1))
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        maps = self.model.forward_features((images - self.mean) / self.std)
        pools = functional.adaptive_max_pool2d, functional.adaptive_avg_pool2d
        return torch.cat([pool(maps, (1, 2)).flatten(1) for pool in pools], dim=1)
