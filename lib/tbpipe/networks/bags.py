"""The base classes of the supervised networks. Each reads a *bag*: one scan's images, or their features."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from tbpipe.model_selection.nested import compute_smoothed_prevalence, has_both_classes
from tbpipe.networks.training import Network


class BagNetwork(Network):
    """A multi-label classifier with sigmoid outputs. Its labels are 1, 0, or NaN where they are unknown."""

    def __init__(self, output_count: int) -> None:
        super().__init__()
        self.positive_weight: Tensor = nn.Buffer(torch.ones(output_count))
        self.prevalence: Tensor = nn.Buffer(torch.full((output_count,), 0.5))
        self.learnable: Tensor = nn.Buffer(torch.ones(output_count, dtype=torch.bool))

    def forward(self, bags: Tensor) -> Tensor:
        """Map (scan, item, ...) to logits (scan, branch, output). A branch is a slice, or a head on the whole scan."""
        raise NotImplementedError

    def pool_for_loss(self, logits: Tensor) -> Tensor:
        """Return the logits that a scan's label applies to."""
        return logits

    def initialize_from_data(self, bags: Iterable[Tensor]) -> None:
        """Set data-dependent parameters from a few training bags, before the first step."""

    def set_class_weights(self, y_true: Tensor) -> None:
        """Weight positives by the root of their inverse odds. With full weights, a few scans dominate every step."""
        self.prevalence[:] = torch.from_numpy(compute_smoothed_prevalence(y_true.numpy()))
        self.positive_weight[:] = (1 / self.prevalence - 1).sqrt()
        self.learnable[:] = torch.from_numpy(has_both_classes(y_true.numpy()))

    def compute_loss(self, *batch: Tensor) -> Tensor:
        bags, y_true = batch
        # The offset is the best constant logit under these weights, so training starts from the prevalence.
        logits = self.pool_for_loss(self(bags).float()) + self.prevalence.logit() + self.positive_weight.log()
        is_labeled = (~y_true.isnan() & self.learnable)[:, None].expand_as(logits)
        losses = functional.binary_cross_entropy_with_logits(
            logits, y_true.nan_to_num()[:, None].expand_as(logits), pos_weight=self.positive_weight, reduction="none"
        )
        return (losses * is_labeled).sum() / is_labeled.sum().clamp(min=1)

    @torch.inference_mode()
    def predict_proba(self, bag: Tensor) -> Tensor:
        """Return one scan's (branch, output) probabilities, in float32 and without the class weights."""
        return torch.where(self.learnable, torch.sigmoid(self(bag[None])[0] + self.prevalence.logit()), self.prevalence)


class SliceNetwork(BagNetwork):
    """A network with one branch per slice."""

    def __init__(self, output_count: int, label_each_slice: bool) -> None:
        super().__init__(output_count)
        self.label_each_slice = label_each_slice

    def pool_for_loss(self, logits: Tensor) -> Tensor:
        """Return each slice's logits, or those of their mean odds: most slices of a diseased lung look healthy."""
        return logits if self.label_each_slice else logits.logsumexp(1, keepdim=True) - math.log(logits.shape[1])


class StandardizedLinear(nn.Linear):
    """A linear layer on standardized inputs. The scaling is folded into the weights, which saves a pass."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        self.centre: Tensor = nn.Buffer(torch.zeros(in_features))
        self.scale: Tensor = nn.Buffer(torch.ones(in_features))

    def fit_scaling(self, examples: Tensor, gain: Tensor | float = 1, min_std: float = 0) -> None:
        """Give each feature of `examples` (example, feature) zero mean and a standard deviation of about `gain`."""
        std, self.centre[:] = torch.std_mean(examples, dim=0, correction=0)
        # The floor keeps a feature that is almost always zero from being amplified.
        self.scale[:] = (std.clamp(min=min_std) + 0.1 * std.median() + 1e-4) / gain

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            weight = self.weight / self.scale
            return functional.linear(features.float(), weight, self.bias - weight @ self.centre)
