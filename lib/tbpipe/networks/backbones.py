"""Pretrained 2D networks from timm, and the two pooling modes for their feature maps."""

import math
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval
from torch.utils.checkpoint import checkpoint

from tbpipe.errors import InputError
from tbpipe.networks.settings import BackboneSettings, PoolingMode
from tbpipe.networks.weights import load_weights

# Images pass through in chunks up to this size, and in training all but the last chunk's activations are recomputed
# for the backward pass. So memory follows this number, not the number of slices in a step.
CHUNK_SIZES = {"cpu": 32, "cuda": 200}
_CPU_INFERENCE_CHUNK_SIZE = 24  # nothing is recomputed then, and smaller maps fit the cache better
PIXEL_FEATURE_COUNT = 7
"""How many of a patch's features, the last ones, come from its pixels and not from the backbone."""


class Backbone(nn.Module):
    def __init__(self, settings: BackboneSettings, timm_weights: Path | None = None) -> None:
        # Importing timm is slow, and the fits on cached features do not need it.
        from tbpipe.networks.timm_models import create_feature_extractor, inspect_architecture

        super().__init__()
        self.model = create_feature_extractor(settings, timm_weights)
        for module in self.model.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)
        self._name = settings.name
        self._is_channels_last = inspect_architecture(settings.name).is_channels_last and not settings.raw_maps
        self._pretraining_size: tuple[int, ...] = tuple(self.model.pretrained_cfg["input_size"][1:])
        self._input_sizes: dict[tuple[int, ...], tuple[int, ...]] = {}
        self.mean: Tensor = nn.Buffer(torch.tensor(self.model.pretrained_cfg["mean"]).view(3, 1, 1))
        self.std: Tensor = nn.Buffer(torch.tensor(self.model.pretrained_cfg["std"]).view(3, 1, 1))
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Batch statistics stay as pretrained: a step's images come from too few patients to estimate them."""
        return super().train(False)

    def fold_batch_norms(self) -> None:
        """Merge a ResNet's into its convolutions. That is faster, but leaves weights of another form than the saved."""
        from timm.models.resnet import BasicBlock, Bottleneck

        blocks = [block for block in self.model.modules() if type(block) in (BasicBlock, Bottleneck)]
        pairs = [(self.model, "conv1", "bn1")] if blocks else []
        for block in blocks:
            pairs += [(block, f"conv{n}", f"bn{n}") for n in (1, 2, 3)]
            if shortcut := block.downsample:
                pairs.append((shortcut, str(len(shortcut) - 2), str(len(shortcut) - 1)))
        for parent, *names in pairs:
            convolution, norm = (getattr(parent, name, None) for name in names)
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, names[0], fuse_conv_bn_eval(convolution, norm))
                setattr(parent, names[1], nn.Identity())

    def forward(self, images: Tensor, pooling: PoolingMode) -> Tensor:
        """Map images (image, 3, row, column) in 0-1 to (image, feature) or (image, y, x, feature)."""
        self._select_input_size(images)  # here, since a checkpoint must recompute the same operations
        size = (
            CHUNK_SIZES[images.device.type]
            if torch.is_grad_enabled() or not images.is_cpu
            else _CPU_INFERENCE_CHUNK_SIZE
        )
        # Chunks are equal in size, since torch selects a slower convolution for fewer than 16 images on one thread.
        *earlier, last = images.tensor_split(math.ceil(len(images) / size))
        extract = (
            partial(checkpoint, self._extract_features, use_reentrant=False)
            if torch.is_grad_enabled()
            else self._extract_features
        )
        return torch.cat([*(extract(chunk, pooling) for chunk in earlier), self._extract_features(last, pooling)])

    def check_feature_maps(self) -> None:
        """Raise an `InputError` unless the model works at its pretraining size, to which any image can be resized."""
        if cause := self._find_failure(self._pretraining_size):
            raise InputError(
                f"The backbone {self._name} gives no usable feature maps ({cause}). "
                "Choose another `backbone.name` or other `backbone.stages` in the config."
            )

    def _select_input_size(self, images: Tensor) -> tuple[int, ...]:
        """Return the size of `images` if the model accepts it, and otherwise the pretraining size.

        timm's `fixed_input_size` does not tell: some models with it accept any size, and some without it do not.
        """
        size = tuple(images.shape[-2:])
        if size not in self._input_sizes:
            is_rejected = self._find_failure(size) is not None
            if is_rejected:
                self.check_feature_maps()
            self._input_sizes[size] = self._pretraining_size if is_rejected else size
        return self._input_sizes[size]

    @torch.no_grad()
    def _find_failure(self, size: tuple[int, ...]) -> str | None:
        """Run the model on a blank image of `size`, and return the cause if that gives no 2D feature maps."""
        from tbpipe.networks.timm_models import summarize_error

        try:
            # Autocast would cache casts of the weights that were made without gradients.
            with torch.autocast(self.mean.device.type, enabled=False):
                maps = self._compute_maps(self.mean.new_zeros(1, 3, *size))
        except torch.OutOfMemoryError, torch.AcceleratorError:
            raise
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
            return summarize_error(error)
        if not maps or not all(isinstance(features, Tensor) and features.ndim == 4 for features in maps):
            return "its outputs do not have the axes image, channel, row and column"
        return None

    def _compute_maps(self, images: Tensor) -> list[Tensor]:
        """Return the (image, channel, y, x) map of each stage."""
        maps = self.model(((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last))
        return [features.permute(0, 3, 1, 2) for features in maps] if self._is_channels_last else maps

    def _extract_features(self, images: Tensor, pooling: PoolingMode) -> Tensor:
        size = self._select_input_size(images)
        # Resizing, unlike padding, leaves the maps aligned with the image.
        inputs = images if size == images.shape[-2:] else functional.interpolate(images, size, mode="bilinear")
        maps = self._compute_maps(inputs)
        return _pool_halves(maps) if pooling == "halves" else _pool_patches(maps, images)


class FrozenBackbone:
    """A `Backbone` for inference, from a file that `save_weights` wrote."""

    def __init__(self, settings: BackboneSettings, weights_path: Path, device: torch.device | str = "cpu") -> None:
        self._backbone = Backbone(settings).to(device)
        self._device = device
        load_weights(self._backbone, weights_path)
        self._backbone.fold_batch_norms()

    @torch.inference_mode()
    def extract_features(self, images: NDArray[np.uint8], pooling: PoolingMode) -> NDArray[np.float32]:
        return self._backbone(torch.tensor(images, device=self._device) / 255, pooling).cpu().numpy()


def _pool_halves(maps: list[Tensor]) -> Tensor:
    """Pool the max and the mean of the left and right half. Pooling the whole image would lose a finding's side."""
    pools = (functional.adaptive_max_pool2d, functional.adaptive_avg_pool2d)
    return torch.cat([pool(features, (1, 2)).flatten(1) for features in maps for pool in pools], dim=1).float()


def _pool_patches(maps: list[Tensor], images: Tensor) -> Tensor:
    """Max-pool to the coarsest grid, and append each patch's pixel max, pixel mean and nonzero fraction."""
    grid = (maps[-1].shape[-2], maps[-1].shape[-1])
    maxima = [functional.adaptive_max_pool2d(features, grid).float() for features in (*maps, images)]
    is_nonzero = (images.amax(1, keepdim=True) > 0).to(images.dtype)
    means = functional.adaptive_avg_pool2d(torch.cat([images, is_nonzero], dim=1), grid)
    return torch.cat([*maxima, means], dim=1).permute(0, 2, 3, 1).contiguous()
