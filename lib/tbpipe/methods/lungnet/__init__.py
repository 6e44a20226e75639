"""LungNet on slices of the chest (team FSEI, ImageCLEF 2019)."""

from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from tbpipe.methods.network_base import SliceMethod
from tbpipe.networks.settings import TrainingSettings
from tbpipe.study.targets import Targets, get_probability_columns
from tbpipe.views.slices import SliceView

if TYPE_CHECKING:
    from tbpipe.networks.bags import BagNetwork


class LungNetMethod(SliceMethod):
    slices: SliceView = SliceView(size=119)
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (32, 48, 64, 64, 64)
    training: TrainingSettings = TrainingSettings(learning_rate=5e-4)
    dense: PositiveInt = 128
    dropout: float = Field(default=0.05, ge=0, lt=1)

    def build_network(self, targets: Targets, item_shape: tuple[int, ...]) -> BagNetwork:
        from tbpipe.methods.lungnet.network import LungNet

        return LungNet(
            output_count=len(get_probability_columns(targets)),
            label_each_slice=self.supervision == "slice",
            size=item_shape[-1],
            widths=self.widths,
            dense=self.dense,
            dropout=self.dropout,
            augmentation=self.augmentation,
        )
