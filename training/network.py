"""A U-Net of axial and coronal 2D convolutions, which onnxruntime runs several times faster than 3D ones."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTHS = (16, 32, 48, 64, 96)
OUTPUTS = ("lung", "opacity", "fluid")


class Convolution(nn.Sequential):
    """Convolution, batch normalization and ReLU."""

    def __init__(self, input_width: int, output_width: int, kernel_size: int = 3, stride: int = 1) -> None:
        super().__init__(
            nn.Conv2d(input_width, output_width, kernel_size, stride, (kernel_size - 1) // 2, bias=False),
            nn.BatchNorm2d(output_width),
        )

    def forward(self, slices: Tensor) -> Tensor:
        if self.training:
            return super().forward(slices).relu_()
        # Fixed statistics are folded into the kernel, which saves several passes over the activations.
        convolution, norm = self
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        kernel = convolution.weight * scale[:, None, None, None]
        bias = norm.bias - norm.running_mean * scale
        return F.conv2d(slices, kernel, bias, convolution.stride, convolution.padding).relu_()


def swap_planes(slices: Tensor, scan_count: int) -> Tensor:
    """Convert (scan * z, channel, y, x) to (scan * y, channel, z, x), or back."""
    # With the channels last, both before and after, this is one copy of contiguous rows.
    return slices.permute(0, 2, 3, 1).unflatten(0, (scan_count, -1)).transpose(1, 2).flatten(0, 1).permute(0, 3, 1, 2)


class ResidualBlock(nn.Module):
    """An axial convolution followed by a coronal one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.axial = Convolution(width, width)
        self.coronal = Convolution(width, width)

    def forward(self, slices: Tensor, scan_count: int) -> Tensor:
        return slices + swap_planes(self.coronal(swap_planes(self.axial(slices), scan_count)), scan_count)


class ChestNetwork(nn.Module):
    """Maps HU of shape (scan, z, y, x) to logits of shape (scan * z, `OUTPUTS`, y, x).

    `reference_hu`, of shape (scan,), is the density of each scan's better aerated lung.
    z must be a multiple of 8, and y and x of 16. The first downsampling is in-plane only.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = Convolution(8, WIDTHS[0])
        self.downsamplers = nn.ModuleList(Convolution(fine, coarse, 2, 2) for fine, coarse in pairwise(WIDTHS))
        self.encoders = nn.ModuleList(ResidualBlock(width) for width in WIDTHS[1:])
        self.bottleneck = ResidualBlock(WIDTHS[-1])
        self.upsamplers = nn.ModuleList(Convolution(coarse, fine, 1) for fine, coarse in pairwise(WIDTHS))
        self.decoders = nn.ModuleList(ResidualBlock(width) for width in WIDTHS[2:-1])
        self.axial_decoders = nn.ModuleList(Convolution(width, width) for width in WIDTHS[:2])
        self.head = nn.Conv2d(WIDTHS[0], len(OUTPUTS), 1)
        self.head.bias.data = torch.tensor([-1.0, -3.0, -4.0])

    def forward(self, hu: Tensor, reference_hu: Tensor) -> Tensor:
        scan_count = hu.shape[0]
        slices = self.stem(build_input_channels(hu, reference_hu))
        skips = []
        for level, (downsample, encode) in enumerate(zip(self.downsamplers, self.encoders, strict=True)):
            skips.append(slices)
            slices = encode(downsample((slices[::2] + slices[1::2]) / 2 if level else slices), scan_count)
        slices = self.bottleneck(slices, scan_count)
        for level in reversed(range(len(skips))):
            slices = self.upsamplers[level](slices)
            slices = slices.repeat_interleave(2, 0) if level else slices
            slices = (
                F.interpolate(slices.contiguous(memory_format=torch.channels_last), scale_factor=2.0) + skips[level]
            )
            slices = self.axial_decoders[level](slices) if level < 2 else self.decoders[level - 2](slices, scan_count)
        return self.head(slices)


def build_input_channels(hu: Tensor, reference_hu: Tensor) -> Tensor:
    """Return windows for bone, fluid, lung (with both adjacent slices), soft tissue, and lung above `reference_hu`."""
    lung = ((hu + 500) / 300).clamp(max=2)
    excess = ((hu - reference_hu[:, None, None, None]) / 100).clamp(-2.0, 3.5)
    channels = [
        ((hu - 300) / 200).clamp(-1, 1),
        ((hu - 25) / 50).clamp(-1, 1),
        lung,
        torch.cat([lung[:, :1], lung[:, :-1]], 1),
        torch.cat([lung[:, 1:], lung[:, -1:]], 1),
        (hu / 100).clamp(-2, 2),
        excess - 1,
        # The minimum over 3 x 3 voxels removes small vessels and keeps ground glass.
        -F.max_pool2d(-excess.flatten(0, 1)[:, None], 3, 1, 1).view(hu.shape),
    ]
    return torch.stack(channels, -1).flatten(0, 1).permute(0, 3, 1, 2)
