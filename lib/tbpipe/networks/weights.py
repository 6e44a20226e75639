"""Networks on disk: safetensors, which hold numbers only and load on any device."""

from pathlib import Path

from safetensors.torch import load, save
from torch import nn

from tbpipe.io.files import write_atomically


def save_weights(network: nn.Module, path: Path) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors))


def load_weights(network: nn.Module, path: Path) -> None:
    network.load_state_dict(load(path.read_bytes()))
    network.eval()
