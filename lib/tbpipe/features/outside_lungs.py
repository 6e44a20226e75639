"""The control: features of the body and the acquisition, from which the lungs are hidden."""

import math
from itertools import pairwise
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tbpipe.features.base import FeatureExtractor
from tbpipe.imaging.body import SAMPLE_MM, TISSUE_HU, compute_body_mask
from tbpipe.imaging.resize import offset_surface
from tbpipe.imaging.scan import AIR_HU, Mask, Scan
from tbpipe.io.geometry import compute_sampling_index

MARGIN_MM = 10
"""Around the lungs. It hides the pleura, and the consolidation that a mask misses there."""
ZONES = ("lower", "middle", "upper")
TISSUE_EDGES_HU = (TISSUE_HU, -120, -70, -20, 20, 60, 120, 250, 500, math.inf)
"""From fat through muscle and contrast to bone."""


class OutsideLungs(FeatureExtractor):
    """The voxel size and field of view, the air around the patient, and per zone the body's size, tissues and noise."""

    is_control: ClassVar[bool] = True

    def extract(self, scan: Scan, mask: Mask) -> dict[str, float]:
        strides = compute_sampling_index(scan.spacing_mm, SAMPLE_MM)
        spacing_mm = scan.spacing_mm * [stride.step for stride in strides]
        is_hidden = offset_surface(mask[strides] > 0, np.ceil(MARGIN_MM / spacing_mm).astype(int).tolist())
        hu = np.where(is_hidden, 0, scan.hu[strides])
        # The difference from the adjacent voxel at full resolution shows the noise and the kernel.
        next_rows = np.minimum(np.arange(len(mask))[strides[0]] + 1, len(mask) - 1)
        steps_hu = np.abs(scan.hu[:, strides[1], strides[2]][next_rows] - hu)
        body = compute_body_mask(hu)
        is_air = ~body & ~is_hidden & (hu > AIR_HU) & (hu < TISSUE_HU)
        features = {
            "pixel_mm": scan.spacing_mm[0],
            "slice_mm": scan.spacing_mm[2],
            "field_mm": scan.spacing_mm[0] * len(mask),
            "length_mm": scan.spacing_mm[2] * mask.shape[2],
            "max_hu": hu.max(),
            "air_hu": _compute_mean(hu[is_air]),
            "air_noise_hu": _compute_mean(steps_hu[is_air].clip(max=100)),
        }
        for zone, levels in zip(ZONES, np.array_split(np.arange(hu.shape[2]), len(ZONES)), strict=True):
            outline = body[..., levels]
            is_tissue = outline & ~is_hidden[..., levels] & (hu[..., levels] > TISSUE_HU)
            tissue_hu = hu[..., levels][is_tissue]
            features |= {
                f"{zone}_width_mm": _compute_mean(outline.any(1).sum(0)) * spacing_mm[0],
                f"{zone}_depth_mm": _compute_mean(outline.any(0).sum(0)) * spacing_mm[1],
                f"{zone}_noise_hu": _compute_mean(steps_hu[..., levels][is_tissue].clip(max=100)),
            }
            for low, high in pairwise(TISSUE_EDGES_HU):
                features[f"{zone}_fraction_from_{low}_hu"] = _compute_mean((tissue_hu >= low) & (tissue_hu < high))
        return {name: float(value) for name, value in features.items()}


def _compute_mean(values: NDArray) -> float:
    return float(values.mean()) if values.size else math.nan
