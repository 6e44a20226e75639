"""A small 2D network over each lung's three projections."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from tbpipe.networks.augmentation import Augmentation
from tbpipe.networks.bags import BagNetwork
from tbpipe.networks.output_heads import OutputHeads
from tbpipe.networks.settings import AugmentationSettings


class ProjectionNet(BagNetwork):
    """A lung's score is the maximum over its views, and a scan's the maximum over the lungs that its target covers."""

    def __init__(self, output_heads: OutputHeads, widths: Sequence[int], augmentation: AugmentationSettings) -> None:
        super().__init__(len(output_heads.head_indices))
        self.output_heads = output_heads
        self.augmentation = Augmentation(augmentation)
        self.blocks = nn.Sequential()
        for in_channels, out_channels in pairwise([3, *widths]):
            convolution = nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1, bias=False)
            self.blocks.extend(nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)))
        features = 2 * (3 + sum(widths[1:]))
        self.head = nn.Sequential(nn.BatchNorm1d(features), nn.Dropout(0.3), nn.Linear(features, output_heads.count))
        self.to(memory_format=torch.channels_last)

    def forward(self, bags: Tensor) -> Tensor:
        maps = self.augmentation(bags.flatten(0, 1) / 255).contiguous(memory_format=torch.channels_last)
        # Density shows in the image, small findings in early maps and shape in late ones: the head reads all.
        pooled = [_pool_max_and_mean(maps)]
        for index, layer in enumerate(self.blocks):
            maps = layer(maps)
            if isinstance(layer, nn.ReLU) and index > 2:
                pooled.append(_pool_max_and_mean(maps))
        views = self.head(torch.cat(pooled, dim=1)).unflatten(0, (len(bags), 2, -1))
        return self.output_heads(views.amax(2)).amax(1, keepdim=True)


def _pool_max_and_mean(maps: Tensor) -> Tensor:
    return torch.cat([nn.functional.adaptive_max_pool2d(maps, 1).flatten(1), maps.mean((2, 3))], dim=1)
