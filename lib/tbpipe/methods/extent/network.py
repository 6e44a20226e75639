"""A patch classifier, and the pooling of its probabilities into affected fractions."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from tbpipe.networks.bags import BagNetwork, StandardizedLinear
from tbpipe.networks.cumulative_link import CumulativeLinkNetwork
from tbpipe.networks.output_heads import OutputHeads
from tbpipe.views.patches import LUNG_FRACTION_INDEX, MAX_OPACITY_LOGIT, OPACITY_INDEX

ZONE_COUNT = 3
MIN_LUNG_LEVEL = 26
"""Of 255. A patch with less lung is not scored."""
MIN_FEATURE_STD = 12
"""Of 255. A feature that is almost always zero, such as calcium, would otherwise dominate the maximum."""
MIN_FRACTION = 1e-4
"""It bounds the logarithm of an affected fraction."""
MAX_PATCH_LOGIT = 30
HEALTHY_OPACITY_LOGIT = -3
INITIAL_WEIGHTS = (1.5, 0.5, 0, *[0] * ZONE_COUNT)
"""Of the statistics that `ExtentNetwork._compute_statistics` returns."""


class ExtentNetwork(BagNetwork):
    """Two 1 x 1 convolutions on the fixed filters of a `PatchView`, which start from the opacity map.

    A column's logit is linear in the logarithms of its affected fractions, which grade diffuse disease, and in the
    soft maximum of its patch logits, which detects a single small lesion.
    """

    mixed_precision_on_cpu = False

    def __init__(self, output_heads: OutputHeads, feature_count: int, hidden: int) -> None:
        column_count = len(output_heads.head_indices)
        super().__init__(column_count)
        self.output_heads = output_heads
        self.embed = StandardizedLinear(feature_count, hidden)
        self.patch = nn.Linear(hidden, output_heads.count)
        self.opacity_weight = nn.Parameter(torch.ones(output_heads.count))
        self.normalize = nn.BatchNorm1d(column_count * len(INITIAL_WEIGHTS), affine=False)
        self.weight = nn.Parameter(torch.tensor(INITIAL_WEIGHTS).repeat(column_count, 1))
        self.bias = nn.Parameter(torch.zeros(column_count))
        with torch.no_grad():
            self.patch.weight *= 0.3

    def initialize_from_data(self, bags: Iterable[Tensor]) -> None:
        self.embed.fit_scaling(
            torch.cat([bag[_find_lung_patches(bag)] for bag in bags]).float(), min_std=MIN_FEATURE_STD
        )

    def set_class_weights(self, y_true: Tensor) -> None:
        """Weight all scans equally. The patch classifier otherwise fits the few scans of a rare class."""
        super().set_class_weights(y_true)
        self.positive_weight[:] = 1

    def forward(self, bags: Tensor) -> Tensor:
        return self.compute_logits(self.extract_statistics(bags))

    def compute_logits(self, statistics: Tensor) -> Tensor:
        return ((statistics * self.weight).sum(-1) + self.bias)[:, None]

    def extract_statistics(self, bags: Tensor) -> Tensor:
        """Return the standardized (scan, column, statistic)."""
        with torch.autocast(bags.device.type, enabled=False):
            # One scan's activations fit the CPU's cache, and a batch's do not.
            sums = torch.cat([self._sum_by_zone(chunk) for chunk in bags.split(1 if bags.is_cpu else len(bags))])
            statistics = self._compute_statistics(sums)
            self.normalize.train(self.training and len(bags) > 1)  # One scan has no variance.
            return self.normalize(statistics.flatten(1)).view_as(statistics)

    @torch.inference_mode()
    def compute_heatmap(self, bag: Tensor) -> Tensor:
        """Return each patch's fraction of the affected volume (column, side, slab, y, x)."""
        patches = bag.flatten(0, -2)
        weights = patches[:, LUNG_FRACTION_INDEX] * _find_lung_patches(patches)
        affected = (self._compute_patch_logits(patches).sigmoid() * weights[:, None]).unflatten(0, (2, -1))
        by_column = self._select_columns(affected).permute(2, 0, 1)
        return (by_column / by_column.sum((1, 2), keepdim=True).clamp(min=1e-30)).unflatten(2, (-1, *bag.shape[1:3]))

    def _compute_patch_logits(self, patches: Tensor) -> Tensor:
        """Map (patch, feature) to (patch, head)."""
        opacity_logits = (patches[:, OPACITY_INDEX, None] / 127.5 - 1) * MAX_OPACITY_LOGIT
        prior = self.opacity_weight * (opacity_logits - HEALTHY_OPACITY_LOGIT) + HEALTHY_OPACITY_LOGIT
        return (self.patch(self.embed(patches).relu_()) + prior).clamp(-MAX_PATCH_LOGIT, MAX_PATCH_LOGIT)

    def _sum_by_zone(self, bags: Tensor) -> Tensor:
        """Return (scan, side, zone, quantity, head): the affected volume, the patches' odds and the lung volume."""
        slab_count = bags.shape[1] // 2
        indices = _find_lung_patches(bags).flatten().nonzero()[:, 0]
        patches = bags.flatten(0, -2).index_select(0, indices)
        logits = self._compute_patch_logits(patches)
        volumes = patches[:, LUNG_FRACTION_INDEX, None] / 255
        # Slabs are numbered through all lungs of the batch, and so are their zones.
        zones = indices // bags.shape[2:4].numel() * ZONE_COUNT // slab_count
        membership = (zones == torch.arange(len(bags) * 2 * ZONE_COUNT, device=bags.device)[:, None]).float()
        sums = [membership @ values for values in (logits.sigmoid() * volumes, logits.exp(), volumes)]
        return torch.stack(torch.broadcast_tensors(*sums), dim=1).unflatten(0, (len(bags), 2, ZONE_COUNT))

    def _compute_statistics(self, sums: Tensor) -> Tensor:
        """Return (scan, column, statistic).

        They are the log affected fraction of all lung and the soft maximum, and then the log fractions of the more
        affected lung and of each zone, relative to that of all lung.
        """
        affected, odds, volumes = self._select_columns(sums.movedim(1, 0)).unbind(3)

        def compute_log_fraction(*axes: int) -> Tensor:
            return (affected.sum(axes) / (volumes.sum(axes) + 1) + MIN_FRACTION).log()

        total = compute_log_fraction(0, 2)
        soft_maximum = (odds.sum((0, 2)) + MIN_FRACTION).log()
        regional = [compute_log_fraction(2).amax(0), *compute_log_fraction(0).unbind(1)]
        return torch.stack([total, soft_maximum, *(fraction - total for fraction in regional)], dim=-1)

    def _select_columns(self, values: Tensor) -> Tensor:
        """Map (side, ..., head) to (side, ..., column), with zero for the other side of a sided target."""
        return self.output_heads(values.movedim(0, -2), fill_value=0).movedim(-2, 0)


class ExtentCutNetwork(CumulativeLinkNetwork):
    """Each further cut shares its column's patch map, but weighs the statistics in its own way.

    The lowest cut depends most on the maximum, and the higher ones on the fractions.
    """

    network: ExtentNetwork

    def __init__(self, network: ExtentNetwork, output_indices: Sequence[int]) -> None:
        super().__init__(network, output_indices)
        self.weight = nn.Parameter(network.weight.detach()[self.output_indices])

    def forward(self, bags: Tensor) -> Tensor:
        statistics = self.network.extract_statistics(bags)
        cut_logits = (statistics[:, self.output_indices] * self.weight).sum(-1) + self.offsets
        return torch.cat([self.network.compute_logits(statistics), cut_logits[:, None]], dim=-1)


def _find_lung_patches(features: Tensor) -> Tensor:
    return features[..., LUNG_FRACTION_INDEX] >= MIN_LUNG_LEVEL
