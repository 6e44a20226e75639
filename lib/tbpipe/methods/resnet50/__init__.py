"""ResNet-50, from ImageNet weights, on slices of the chest (team FSEI, ImageCLEF 2019)."""

from typing import TYPE_CHECKING, ClassVar

from tbpipe.methods.network_base import SliceMethod, TransferMethod
from tbpipe.networks.settings import PoolingMode
from tbpipe.study.targets import Targets, get_probability_columns

if TYPE_CHECKING:
    from tbpipe.networks.bags import BagNetwork


class ResNetMethod(SliceMethod, TransferMethod):
    pooling: ClassVar[PoolingMode] = "halves"

    def build_network(self, targets: Targets, item_shape: tuple[int, ...]) -> BagNetwork:
        from tbpipe.methods.resnet50.network import SliceResNet
        from tbpipe.networks.transfer import BackboneFeatures

        features = BackboneFeatures(self.backbone, self.pooling, self.augmentation, item_shape)
        return SliceResNet(len(get_probability_columns(targets)), self.supervision == "slice", features)
