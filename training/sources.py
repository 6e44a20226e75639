"""The source volumes that `training.prepare` writes, and a warped patch of one."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SOURCE_SPACING_MM = (1.5, 1.5, 3.0)
SOLID_HU = 35


@dataclass
class Patch:
    """Volumes of shape (z, y, x). Indices grow towards superior, anterior and the patient's right."""

    hu: Tensor
    solid_hu: Tensor
    """The same chest with both lungs airless, at `SOLID_HU`."""
    parenchyma_hu: Tensor
    """The local mean density of the aerated lung."""
    lung: Tensor
    pleural_space: Tensor
    """The lungs and the space under them that an effusion can reach."""
    inside_wall: Tensor
    """The pleural space and all that lies in front of it."""
    depth_mm: Tensor
    """The distance from the pleura, inside the lungs."""
    outside_mm: Tensor
    """The distance from the rib cage's interior."""
    abdomen: Tensor
    right: Tensor
    """1 where the right lung is nearer than the left."""
    excluded: Tensor
    """Real tumors, whose labels are unknown."""


CHANNELS = tuple(field.name for field in fields(Patch))


class Source:
    """One chest on the training device. Positions are (x, y, z) in mm from the center of the lungs' bounding box."""

    def __init__(self, channels: np.ndarray, device: torch.device) -> None:
        self._table = torch.from_numpy(channels).to(device, torch.float32).flatten(1).T.contiguous()
        lung = channels[CHANNELS.index("lung")] > 0.5
        indices = np.argwhere(lung)[:, ::-1]
        self.extent_mm = (np.ptp(indices, axis=0) * SOURCE_SPACING_MM).tolist()
        self.median_hu = float(np.median(channels[CHANNELS.index("parenchyma_hu")][lung]))
        self._shape = lung.shape[::-1]
        self._center = ((indices.min(axis=0) + indices.max(axis=0)) / 2).tolist()

    def sample(self, positions_mm: Tensor) -> Tensor:
        """Interpolate all `CHANNELS` at `positions_mm`, of shape (z, y, x, 3). Beyond the source, its edge repeats."""
        # On a CPU, a weighted sum of table rows is several times faster than `grid_sample`.
        rows = [0]
        weights = [1]
        stride = 1
        for axis, (size, center) in enumerate(zip(self._shape, self._center, strict=True)):
            index = (positions_mm[..., axis].flatten() / SOURCE_SPACING_MM[axis] + center).clamp(0, size - 1.001)
            offset = index.int() * stride
            fraction = index.frac()
            rows = [row + corner for corner in (offset, offset + stride) for row in rows]
            weights = [weight * factor for factor in (1 - fraction, fraction) for weight in weights]
            stride *= size
        values = F.embedding_bag(
            torch.stack(rows, 1), self._table, mode="sum", per_sample_weights=torch.stack(weights, 1)
        )
        return values.T.contiguous().view(-1, *positions_mm.shape[:-1])


def load_sources(path: Path, device: torch.device) -> dict[str, Source]:
    with np.load(path) as arrays:
        return {name: Source(arrays[name], device) for name in arrays.files}
