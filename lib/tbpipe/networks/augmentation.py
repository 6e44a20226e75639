"""Random shift, rotation, scale, crop and shear in 2D or 3D, composed into one resampling."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tbpipe.networks.settings import AugmentationSettings


class Augmentation(nn.Module):
    """Applies a random affine transform to each sample of a batch (n, channel, *space), in training mode only.

    Inputs are already blank outside their mask, so the mask moves with the image.
    """

    def __init__(self, settings: AugmentationSettings) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, batch: Tensor) -> Tensor:
        if not self.training or self.settings.probability == 0:
            return batch
        with torch.autocast(batch.device.type, enabled=False):
            transforms = draw_transforms(len(batch), batch.ndim - 2, self.settings)
            return resample_batch(batch, transforms.to(batch.device, non_blocking=True))


def draw_transforms(count: int, dims: int, settings: AugmentationSettings) -> Tensor:
    """Draw (count, dims, dims + 1) affine maps from output to input, in coordinates from -1 to 1."""

    def draw_uniform(limit: float, *shape: int) -> Tensor:
        is_applied = torch.rand(count, *[1] * len(shape)) < settings.probability
        return (2 * torch.rand(count, *shape) - 1) * limit * is_applied

    angles = draw_uniform(math.radians(settings.rotation_degrees), dims, dims).triu(1)
    rotation = torch.linalg.matrix_exp(angles - angles.mT)
    shear = torch.eye(dims) + draw_uniform(settings.shear, dims, dims).triu(1)
    scale = 1 + draw_uniform(settings.scale, 1)
    crop = draw_uniform(settings.crop, 2, dims).abs()  # from the two ends of each axis
    linear = rotation @ shear @ torch.diag_embed(scale * (1 - crop.mean(1)))
    offset = 2 * draw_uniform(settings.shift, dims) + (crop[:, 0] - crop[:, 1]) / 2
    return torch.cat([linear, offset[..., None]], dim=2)


def resample_batch(batch: Tensor, transforms: Tensor) -> Tensor:
    # As `affine_grid`, which spends most of its time building a grid of ones to multiply with.
    dims = batch.ndim - 2
    # The coordinates come before space until the end, since sums are slow along a short last axis.
    grid = transforms[:, :, -1].reshape(len(batch), dims, *[1] * dims)
    for axis, size in enumerate(batch.shape[2:]):
        centers = (2 * torch.arange(size, device=batch.device) + 1) / size - 1
        steps = centers * transforms[:, :, dims - 1 - axis, None]
        grid = grid + steps.reshape(len(batch), dims, *[size if other == axis else 1 for other in range(dims)])
    return functional.grid_sample(batch, grid.movedim(1, -1), align_corners=False)
