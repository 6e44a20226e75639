"""LungNet (team FSEI, ImageCLEF 2019). The paper names the layers; their sizes are ours."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tbpipe.networks.augmentation import Augmentation
from tbpipe.networks.bags import SliceNetwork
from tbpipe.networks.settings import AugmentationSettings

BLOCKS_WITH_DROPOUT = 3


class LocalResponseNorm(nn.LocalResponseNorm):
    """The same values as torch's, with the sum over adjacent channels as a convolution, which is much faster."""

    def __init__(self, channels: int) -> None:
        # Mild: a strong normalization flattens exactly the bright spots that are the findings.
        super().__init__(size=5, alpha=0.002, beta=0.5)
        band = torch.ones(channels, channels).triu(-2).tril(2) * self.alpha / self.size
        self.band: Tensor = nn.Buffer(band[..., None, None], persistent=False)
        self.floor: Tensor = nn.Buffer(torch.full((channels,), self.k), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps * functional.conv2d(maps * maps, self.band, self.floor).rsqrt()


class LungNet(SliceNetwork):
    """Five blocks of convolution, ReLU, local response normalization and max pooling, then two dense layers."""

    def __init__(
        self,
        output_count: int,
        label_each_slice: bool,
        size: int,
        widths: Sequence[int],
        dense: int,
        dropout: float,
        augmentation: AugmentationSettings,
    ) -> None:
        super().__init__(output_count, label_each_slice)
        self.augmentation = Augmentation(augmentation)
        self.gain: Tensor = nn.Buffer(torch.ones(3, 1, 1))
        self.blocks = nn.Sequential()
        for index, (in_channels, out_channels) in enumerate(pairwise([3, *widths])):
            convolution = (
                nn.Conv2d(in_channels, out_channels, 5, stride=2, padding=2)
                if index == 0
                else nn.Conv2d(in_channels, out_channels, 3, padding=1)
            )
            _initialize_weights(convolution, pass_through=index > 0)
            block = nn.Sequential(
                convolution, nn.ReLU(), LocalResponseNorm(out_channels), nn.MaxPool2d(2, ceil_mode=True)
            )
            self.blocks.append(block.append(nn.Dropout2d(dropout)) if index < BLOCKS_WITH_DROPOUT else block)
        side = -(-size // 2 ** (len(widths) + 1))
        self.dense = nn.Sequential(
            nn.Flatten(), nn.Linear(widths[-1] * side**2, dense), nn.ReLU(), nn.Linear(dense, output_count)
        )
        nn.init.zeros_(self.dense[-1].weight)  # type: ignore[arg-type]
        self.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def initialize_from_data(self, bags: Iterable[Tensor]) -> None:
        """Equalize the channels, and standardize every filter on real slices: LungNet has no batch normalization."""
        maps = torch.cat([bag[:: max(len(bag) // 4, 1)] for bag in bags]) / 255
        self.gain[:] = 0.1 / (maps.std((0, 2, 3))[:, None, None] + 0.02)
        maps = maps * self.gain
        for layer in (*(layer for block in self.blocks.children() for layer in block.children()), *self.dense[:-1]):
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                std, mean = torch.std_mean(layer(maps).transpose(0, 1).flatten(1), dim=1, correction=0)
                std += 1e-3
                layer.weight /= std.view(-1, *[1] * (layer.weight.ndim - 1))
                layer.bias[:] = (layer.bias - mean) / std
            maps = layer(maps)

    def forward(self, bags: Tensor) -> Tensor:
        images = self.augmentation(bags.flatten(0, 1) * (self.gain / 255))
        maps = self.blocks(images.contiguous(memory_format=torch.channels_last))
        return self.dense(maps).unflatten(0, bags.shape[:2])


@torch.no_grad()
def _initialize_weights(convolution: nn.Conv2d, pass_through: bool) -> None:
    """Later blocks start close to the identity. Five random ones would erase a small lesion's signal."""
    noise = nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu").clone()
    if pass_through:
        nn.init.dirac_(convolution.weight).add_(noise, alpha=0.3)
