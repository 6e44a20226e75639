"""A user's `torch.nn.Module` on a view."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from pydantic import Field

from tbpipe.methods.context import Context
from tbpipe.methods.network_base import WEIGHTS_FILE, ImageMethod
from tbpipe.plugins import Reference, get_module_name, import_object
from tbpipe.study.targets import Targets, get_probability_columns
from tbpipe.views.base import View
from tbpipe.views.crops import CropView
from tbpipe.views.projections import ProjectionView
from tbpipe.views.slices import SliceView
from tbpipe.views.tiles import TileView

if TYPE_CHECKING:
    from tbpipe.methods.torch.network import UserNetwork

GRAPH_FILE = "network.onnx"
VIEW_SECTIONS = ("crops", "slices", "tiles", "projections")


class TorchMethod(ImageMethod):
    """Trains the module that ``module(output_count, **params)`` returns, with the built-in training loop."""

    has_user_code: ClassVar[bool] = True

    average_folds: Literal[False] = False
    """The export takes a single module."""
    module: Reference
    params: dict[str, Any] = Field(default_factory=dict)
    view: Literal["crops", "slices", "tiles", "projections"] = "crops"
    crops: CropView = CropView()
    slices: SliceView = SliceView()
    tiles: TileView = TileView()
    projections: ProjectionView = ProjectionView()

    def get_view(self) -> View:
        return getattr(self, self.view)

    def get_fit_settings(self) -> TorchMethod:
        fields = type(self).model_fields
        unused_views = {name: fields[name].default for name in VIEW_SECTIONS if name != self.view}
        return super().get_fit_settings().model_copy(update=unused_views)

    def build_network(self, targets: Targets, item_shape: tuple[int, ...]) -> UserNetwork:
        from tbpipe.methods.torch.network import UserNetwork

        output_count = len(get_probability_columns(targets))
        return UserNetwork(import_object(self.module)(output_count, **self.params), output_count, self.augmentation)

    def save(self, directory: Path) -> None:
        """Write the module as ONNX if that reproduces its logits, and otherwise only its weights."""
        from tbpipe.methods.torch.export import export_network
        from tbpipe.networks.weights import save_weights

        if exported := export_network(cast("UserNetwork", self.network_)):
            graph, wrapper = exported
            (directory / GRAPH_FILE).write_bytes(graph)
            save_weights(wrapper, directory / WEIGHTS_FILE)
        else:
            super().save(directory)

    def load(self, directory: Path, context: Context) -> None:
        from tbpipe.methods.torch.network import OnnxModule, UserNetwork
        from tbpipe.networks.weights import load_weights

        if not (directory / GRAPH_FILE).exists():
            context.require_module(get_module_name(self.module))
            super().load(directory, context)
            return
        module = OnnxModule((directory / GRAPH_FILE).read_bytes())
        self.targets_ = context.targets
        self.network_ = UserNetwork(module, len(get_probability_columns(context.targets)), self.augmentation)
        load_weights(self.network_, directory / WEIGHTS_FILE)
