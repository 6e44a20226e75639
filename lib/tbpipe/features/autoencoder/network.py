"""A 3D convolutional autoencoder for one lung."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tbpipe.features.autoencoder import AutoencoderDescription
from tbpipe.networks.augmentation import Augmentation
from tbpipe.networks.settings import AugmentationSettings
from tbpipe.networks.training import Network

BLOCK = 4
"""The decoder ends at a quarter of the cube's edge, where each position gives a block of voxels."""


class Autoencoder(Network):
    """Each entry of `widths` is a strided convolution that halves the cube. Transposed ones, half as wide, restore it.

    Only the first layer works on many voxels: a few hundred numbers hold no detail that a finer decoder could draw.
    """

    def __init__(self, size: int, widths: Sequence[int], latent_dim: int) -> None:
        super().__init__()
        edge = size // 2 ** len(widths)
        decoder_widths = [math.ceil(width / 2) for width in reversed(widths[1:])]
        self.augmentation = Augmentation(AugmentationSettings(probability=0))
        self.texture = _make_block(nn.Conv3d, 1, widths[0], kernel=4)
        self.encoder = nn.Sequential(
            _make_block(nn.Conv3d, widths[0], widths[1], kernel=2),
            *(
                _make_block(nn.Conv3d, in_channels, out_channels, kernel=3)
                for in_channels, out_channels in pairwise(widths[1:])
            ),
            nn.Flatten(),
            nn.Linear(widths[-1] * edge**3, latent_dim - 2 * widths[0]),
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent_dim, decoder_widths[0] * edge**3),
            nn.Unflatten(1, (decoder_widths[0], edge, edge, edge)),
            *(
                _make_block(nn.ConvTranspose3d, in_channels, out_channels, kernel=4)
                for in_channels, out_channels in pairwise(decoder_widths)
            ),
        )
        self.blocks = nn.Linear(decoder_widths[-1], BLOCK**3)
        # From a blank cube, since the first epochs would otherwise go into unlearning noise.
        for parameter in self.blocks.parameters():
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last_3d)

    def encode(self, lungs: Tensor) -> Tensor:
        """Map (lung, x, y, z) in 0-1 to embeddings (lung, latent_dim).

        An embedding ends with each first-layer filter's max and mean. A dense layer alone encodes only the
        lung's outline, and not whether it has a lesion.
        """
        # Written so that these, the largest tensors, and their gradients stay channels-last.
        texture = self.texture(lungs[..., None].movedim(-1, 1))
        voxels = texture.movedim(1, -1).flatten(1, 3)
        summary = torch.cat([voxels.max(1).values, voxels.sum(1) / voxels.shape[1]], dim=1)
        return torch.cat([self.encoder(texture), summary.asinh()], dim=1)

    def forward(self, lungs: Tensor) -> Tensor:
        blocks = self.blocks(self.decoder(self.encode(lungs)).movedim(1, -1)).unflatten(-1, [BLOCK] * 3)
        return blocks.permute(0, 1, 4, 2, 5, 3, 6).reshape(lungs.shape)

    def compute_loss(self, *batch: Tensor) -> Tensor:
        lungs = self.augmentation(batch[0][:, None] / 255)[:, 0]
        return functional.mse_loss(self(lungs).float(), lungs)


def build_autoencoder(description: AutoencoderDescription) -> Autoencoder:
    architecture = description.architecture
    return Autoencoder(description.crops.size, architecture.widths, architecture.code_size)


def _make_block(
    convolution: type[nn.Conv3d | nn.ConvTranspose3d], in_channels: int, out_channels: int, kernel: int
) -> nn.Module:
    return nn.Sequential(
        convolution(in_channels, out_channels, kernel, stride=2, padding=(kernel - 1) // 2, bias=False),
        nn.BatchNorm3d(out_channels),
        nn.LeakyReLU(0.1, inplace=True),
    )
