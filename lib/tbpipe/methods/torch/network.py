"""The adapter from a user's module to the training loop."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from tbpipe.errors import InputError
from tbpipe.networks.augmentation import Augmentation
from tbpipe.networks.bags import BagNetwork
from tbpipe.networks.settings import AugmentationSettings


class UserNetwork(BagNetwork):
    """Scales a batch of views to 0-1, augments it in training, and passes it to `module`."""

    # Many of torch's CPU kernels lack bfloat16, and a user's module may need any of them.
    mixed_precision_on_cpu = False

    def __init__(self, module: nn.Module, output_count: int, augmentation: AugmentationSettings) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"`module` must return a torch.nn.Module, but it returned {type(module).__name__}.")
        super().__init__(output_count)
        self.module = module
        self.augmentation = Augmentation(augmentation)

    def initialize_from_data(self, bags: Iterable[Tensor]) -> None:
        """Run one scan, which materializes lazy layers, and keep it to check the export."""
        self.example_bag = next(iter(bags))[None]
        with torch.no_grad():
            self(self.example_bag)

    def forward(self, bags: Tensor) -> Tensor:
        batch = bags / 255
        # Each crop is a volume with one channel, and each item of the other views an image with three.
        items = batch.flatten(0, 1)
        is_volume = items.shape[1] == items.shape[2] == items.shape[3]
        logits = self.module(self.augmentation(items[:, None] if is_volume else items).reshape(batch.shape))
        expected_shape = (len(bags), len(self.prevalence))
        if getattr(logits, "shape", None) != expected_shape:
            actual = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"For a batch of shape {tuple(batch.shape)}, the network must return logits of shape "
                f"{expected_shape}, but it returned {actual}."
            )
        return logits[:, None]


class OnnxModule(nn.Module):
    """Runs an exported module on the CPU, one scan at a time."""

    def __init__(self, graph: bytes) -> None:
        from tbpipe.io.onnx import open_session

        super().__init__()
        self._session = open_session(graph)

    def forward(self, batch: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {"batch": batch.numpy()})[0])
