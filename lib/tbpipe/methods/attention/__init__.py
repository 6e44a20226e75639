"""A pretrained backbone on each lung's slabs, pooled by learned attention."""

from typing import TYPE_CHECKING, ClassVar, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from tbpipe.methods.data import InputData
from tbpipe.methods.network_base import BAGS, TransferMethod
from tbpipe.networks.settings import BackboneSettings, PoolingMode, TrainingSettings
from tbpipe.study.targets import Targets
from tbpipe.views.tiles import TileView

if TYPE_CHECKING:
    from tbpipe.methods.attention.network import PatchAttention


class AttentionMethod(TransferMethod):
    pooling: ClassVar[PoolingMode] = "patches"
    max_upsampling: ClassVar[float] = 2

    tiles: TileView = TileView()
    backbone: BackboneSettings = BackboneSettings(name="resnet18.a1_in1k", stages=(1, 2, 3), learning_rate_share=0.01)
    hidden: PositiveInt = 32
    training: TrainingSettings = TrainingSettings(steps=600, learning_rate=5e-3)

    def get_view(self) -> TileView:
        return self.tiles

    def build_network(self, targets: Targets, item_shape: tuple[int, ...]) -> PatchAttention:
        from tbpipe.methods.attention.network import PatchAttention
        from tbpipe.networks.output_heads import OutputHeads
        from tbpipe.networks.transfer import BackboneFeatures

        features = BackboneFeatures(self.backbone, self.pooling, self.augmentation, item_shape)
        return PatchAttention(OutputHeads(targets), features, self.hidden)

    def compute_attention(self, X: InputData) -> NDArray[np.float32]:
        """Return the patch weights (column, side, slab, y, x) of the only scan in `X`."""
        import torch

        networks = cast("list[PatchAttention]", self.list_networks())
        bag = torch.tensor(X[BAGS][0])
        return torch.stack([network.compute_attention(bag) for network in networks]).mean(0).numpy()
