"""Applying a trained autoencoder."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from tbpipe.features.autoencoder import EXTENT_COLUMNS, AutoencoderDescription
from tbpipe.features.autoencoder.network import build_autoencoder
from tbpipe.imaging.scan import SIDES
from tbpipe.networks.weights import load_weights
from tbpipe.views.crops import SizedCropView


class LungEncoder:
    """Both sides' networks, from a directory with their description and one weights file per side."""

    def __init__(self, directory: Path, device: str = "cpu") -> None:
        description = AutoencoderDescription.read(directory)
        self.view = SizedCropView(**dict(description.crops))
        self._device = device
        self._networks = [build_autoencoder(description).to(device) for _ in SIDES]
        for network, side in zip(self._networks, SIDES, strict=True):
            load_weights(network, directory / f"{side}.safetensors")

    @torch.inference_mode()
    def extract_features(self, crops: NDArray) -> dict[str, float]:
        """Return the embeddings and the sizes in mm of `crops`, which is one scan's `view`."""
        features: dict[str, float] = {}
        for side, network, lung in zip(SIDES, self._networks, self._convert_to_tensor(crops), strict=True):
            features |= {f"{side}_code{i}": value for i, value in enumerate(network.encode(lung)[0].tolist())}
        return features | dict(zip(EXTENT_COLUMNS, crops["extent_mm"].ravel().tolist(), strict=True))

    @torch.inference_mode()
    def reconstruct_crops(self, crops: NDArray) -> NDArray[np.float32]:
        pairs = zip(self._networks, self._convert_to_tensor(crops), strict=True)
        return torch.cat([network(lung) for network, lung in pairs]).clamp(0, 1).cpu().numpy()

    def _convert_to_tensor(self, crops: NDArray) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(crops["voxels"]), device=self._device)[:, None] / 255
