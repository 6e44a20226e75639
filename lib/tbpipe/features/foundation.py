"""A frozen foundation model's patch features, pooled within the lungs."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tbpipe.features.backbone import PretrainedBackbone
from tbpipe.features.base import FeatureExtractor
from tbpipe.imaging.slabs import Channel
from tbpipe.inputs import ArtifactStore, Case, FeatureRow
from tbpipe.networks.settings import BackboneSettings
from tbpipe.settings import Settings
from tbpipe.views.tiles import TileView

# The window starts below air, so that exactly the pixels outside the lung are zero.
_LUNG_WINDOW = Channel(window_hu=(-1100, -100), slab="mean", margin_mm=0)
MIN_LUNG_FRACTION = 0.25
"""Of a patch that counts towards the maximum."""


class FoundationSettings(Settings):
    tiles: TileView = TileView(shape=(224, 168), channels=(_LUNG_WINDOW,) * 3)
    backbone: BackboneSettings = BackboneSettings(name="vit_small_patch14_dinov2.lvd142m", stages=(2,))


class FoundationFeatures(FeatureExtractor):
    """Each backbone feature's mean and maximum over both lungs, and the difference between the two lungs' means."""

    stage: ClassVar[str] = "frozen_features"
    uses_pca: ClassVar[bool] = True

    settings: FoundationSettings

    def get_source(self) -> TileView:
        return self.settings.tiles

    def get_artifact(self) -> PretrainedBackbone:
        return PretrainedBackbone.from_settings(self.settings.backbone)

    def evaluate(self, case: Case, artifacts: ArtifactStore) -> FeatureRow:
        tiles = case.get_value(self.settings.tiles, artifacts)
        return pool_lung_features(artifacts.load(self.get_artifact()).extract_features(tiles, "patches"))


def pool_lung_features(patches: NDArray[np.float32]) -> dict[str, float]:
    """Pool the (tile, y, x, feature) of both lungs. The last feature is the fraction of the patch that is lung."""
    by_side = patches.reshape(2, -1, patches.shape[-1])
    features = by_side[..., :-1]
    weights = by_side[..., -1]
    sums = np.einsum("sp,spf->sf", weights, features)
    volumes = weights.sum(1, keepdims=True)
    right, left = sums / np.where(volumes > 0, volumes, np.nan)
    statistics = {
        "mean": sums.sum(0) / volumes.sum(),
        "max": features[weights >= min(MIN_LUNG_FRACTION, float(weights.max()))].max(0),
        "asymmetry": right - left,
    }
    return {f"{name}_{index}": float(value) for name, row in statistics.items() for index, value in enumerate(row)}
