"""A small network on each lung's projections, after Liauchuk's winning entry in ImageCLEF 2019."""

from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from tbpipe.methods.network_base import ImageMethod
from tbpipe.study.targets import Targets
from tbpipe.views.projections import ProjectionView

if TYPE_CHECKING:
    from tbpipe.networks.bags import BagNetwork


class ProjectionMethod(ImageMethod):
    projections: ProjectionView = ProjectionView()
    widths: tuple[PositiveInt, ...] = Field(default=(32, 48, 64, 64, 64), min_length=2)

    def get_view(self) -> ProjectionView:
        return self.projections

    def build_network(self, targets: Targets, item_shape: tuple[int, ...]) -> BagNetwork:
        from tbpipe.methods.projections.network import ProjectionNet
        from tbpipe.networks.output_heads import OutputHeads

        return ProjectionNet(OutputHeads(targets), self.widths, self.augmentation)
