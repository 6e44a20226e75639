"""Attention over the patches of both lungs' slabs."""

import math

import torch
from torch import Tensor, nn

from tbpipe.networks.backbones import PIXEL_FEATURE_COUNT
from tbpipe.networks.bags import StandardizedLinear
from tbpipe.networks.output_heads import OutputHeads
from tbpipe.networks.transfer import BackboneFeatures, TransferNetwork

# Adam updates all weights at one rate, so a feature's scale sets how fast it gains influence. A patch's density is
# informative in CT, but it is a few features among hundreds. Maxima over a lung are noisier than means.
PIXEL_GAIN = 5
MAX_GAIN = 0.3


class AttentionHead(nn.Module):
    def __init__(self, feature_count: int, hidden: int, head_count: int) -> None:
        super().__init__()
        self.embed = StandardizedLinear(feature_count, hidden)
        self.patch = nn.Linear(hidden, head_count)
        self.lung = StandardizedLinear(2 * feature_count, head_count)
        self.embed_size = StandardizedLinear(4, 16)
        self.size = nn.Linear(16, head_count)
        nn.init.zeros_(self.lung.weight)


class PatchAttention(TransferNetwork):
    """A multiple-instance classifier with two branches, each with its own loss term.

    The patch branch detects focal findings. Every patch gets a logit, attention is their softmax, and a lung's odds
    are the mean of its patches' odds. The lung branch detects diffuse findings from each feature's max and mean.
    Both add a logit from each lung's size and its size relative to the other's.
    """

    head: AttentionHead

    def __init__(self, output_heads: OutputHeads, features: BackboneFeatures, hidden: int) -> None:
        super().__init__(len(output_heads.head_indices))
        self.output_heads = output_heads
        self.features = features
        self.head = AttentionHead(features.count, hidden, output_heads.count)

    def initialize_head(self, features: Tensor) -> None:
        gain = torch.ones_like(self.head.embed.scale)
        gain[-PIXEL_FEATURE_COUNT:] = PIXEL_GAIN
        self.head.embed.fit_scaling(features[features[..., -1] > 0], gain)
        self.head.lung.fit_scaling(
            _pool_lungs(features).flatten(0, 1), torch.cat([MAX_GAIN * gain, gain]) * 6 / len(gain) ** 0.5
        )
        self.head.embed_size.fit_scaling(_compute_size_features(features).flatten(0, 1))

    def forward(self, bags: Tensor) -> Tensor:
        features = self.features(bags)
        focal = self._compute_patch_logits(features).flatten(2, 4).logsumexp(2)
        lungs = (
            torch.stack([focal, self.head.lung(_pool_lungs(features))], dim=1)
            + self._compute_size_logits(features)[:, None]
        )
        return self.output_heads(lungs).logsumexp(2)

    @torch.inference_mode()
    def compute_attention(self, bag: Tensor) -> Tensor:
        """Return one scan's patch weights (column, side, slab, y, x), which sum to one for each column."""
        features = self.features(bag[None])
        patches = self._compute_patch_logits(features)[0] + self._compute_size_logits(features)[0, :, None, None, None]
        logits = self.output_heads(patches.movedim(0, -2)).permute(4, 3, 0, 1, 2)
        return logits.flatten(1).softmax(1).view(logits.shape)

    def _compute_patch_logits(self, features: Tensor) -> Tensor:
        """Return (scan, side, slab, y, x, head) logits, less the log of the number of patches."""
        logits = self.head.patch(nn.functional.gelu(self.head.embed(features))).float()
        logits = logits.masked_fill(features[..., -1:] == 0, -1e4) - math.log(features.shape[1:-1].numel())
        return logits.unflatten(1, (2, -1))

    def _compute_size_logits(self, features: Tensor) -> Tensor:
        return self.head.size(nn.functional.gelu(self.head.embed_size(_compute_size_features(features)))).float()


def _pool_lungs(features: Tensor) -> Tensor:
    """Return (scan, side, 2 x feature): maxima, then means over the patches that are not blank."""
    patches = features.reshape(len(features), 2, -1, features.shape[-1])
    is_nonzero = (patches[..., None, :, -1] > 0).float()
    with torch.autocast(features.device.type, enabled=False):
        return torch.cat([patches.amax(2), (is_nonzero @ patches)[:, :, 0] / is_nonzero.sum(-1).clamp(min=1)], dim=2)


def _compute_size_features(features: Tensor) -> Tensor:
    """Return (scan, side, 4): each lung's log volume, log volume and height ratios to the other, and side."""
    areas = features[..., -1].detach().mean((2, 3)).unflatten(1, (2, -1))
    volume = (areas.mean(2) + 1e-3).log()
    height = ((areas / (areas.amax(2, keepdim=True) + 1e-6)).mul(3).tanh().mean(2) + 1e-2).log()
    side = torch.linspace(-1, 1, 2, device=volume.device).expand_as(volume)
    return torch.stack([volume, volume - volume.flip(1), height - height.flip(1), side], dim=2)
