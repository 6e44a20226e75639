"""Networks on top of a pretrained backbone."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tbpipe.networks.augmentation import Augmentation
from tbpipe.networks.backbones import Backbone
from tbpipe.networks.bags import BagNetwork
from tbpipe.networks.settings import AugmentationSettings, BackboneSettings, PoolingMode


class BackboneFeatures(nn.Module):
    """Maps bags to their features. The bags of a frozen backbone are features already, and pass through."""

    def __init__(
        self,
        settings: BackboneSettings,
        pooling: PoolingMode,
        augmentation: AugmentationSettings,
        item_shape: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.pooling = pooling
        self.augmentation = Augmentation(augmentation)
        self.backbone = None if settings.frozen else Backbone(settings)
        self.learning_rate_share = settings.learning_rate_share
        with torch.no_grad():
            self.count: int = self.eval()(torch.zeros(1, 1, *item_shape)).shape[-1]

    def forward(self, bags: Tensor) -> Tensor:
        if self.backbone is None:
            return bags
        images = self.augmentation(bags.flatten(0, 1) / 255)
        return self.backbone(images, self.pooling).unflatten(0, bags.shape[:2])


class TransferNetwork(BagNetwork):
    features: BackboneFeatures
    head: nn.Module

    @property
    def mixed_precision_on_cpu(self) -> bool:  # type: ignore[override]
        return self.features.backbone is not None

    def initialize_from_data(self, bags: Iterable[Tensor]) -> None:
        with torch.no_grad():
            self.initialize_head(torch.cat([self.features(bag[None]) for bag in bags]))

    def initialize_head(self, features: Tensor) -> None:
        raise NotImplementedError

    def get_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        groups = [{"params": list(self.head.parameters()), "lr": learning_rate}]
        if self.features.backbone is not None:
            backbone_rate = learning_rate * self.features.learning_rate_share
            groups.append({"params": list(self.features.parameters()), "lr": backbone_rate})
        return groups
