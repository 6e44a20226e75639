"""Pretrained 2D backbones, and the features of a frozen one, which serve every fit."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from numpy.typing import NDArray

from tbpipe.inputs import Artifact, ArtifactStore, Case, ScanInput
from tbpipe.networks.settings import BackboneSettings, PoolingMode
from tbpipe.plugins import Polymorphic
from tbpipe.views.base import View

if TYPE_CHECKING:
    from tbpipe.networks.backbones import FrozenBackbone


class PretrainedBackbone(Artifact):
    """The weights of a backbone, up to its last used stage."""

    stage: ClassVar[str] = "fetch_backbone"
    role: ClassVar[str] = "backbone"
    suffix: ClassVar[str] = ".safetensors"

    settings: BackboneSettings

    @classmethod
    def from_settings(cls, settings: BackboneSettings) -> Self:
        """Keep only the settings that determine the weights, so that methods share them."""
        return cls(settings=BackboneSettings(**settings.model_dump(exclude={"frozen", "learning_rate_share"})))

    def create(self, path: Path, cases: Sequence[Case] = (), seed: int = 0, device: str = "cpu") -> None:
        from tbpipe.networks.pretrained import load_pretrained_backbone
        from tbpipe.networks.weights import save_weights

        save_weights(load_pretrained_backbone(self.settings), path)

    def load(self, path: Path, device: str) -> FrozenBackbone:
        from tbpipe.networks.backbones import FrozenBackbone

        return FrozenBackbone(self.settings, path, device)


class FrozenFeatures(ScanInput):
    """A frozen backbone's features of each image of a view."""

    stage: ClassVar[str] = "frozen_features"

    view: Polymorphic[View]
    backbone: PretrainedBackbone
    pooling: PoolingMode

    def get_source(self) -> View:
        return self.view

    def get_artifact(self) -> PretrainedBackbone:
        return self.backbone

    def evaluate(self, case: Case, artifacts: ArtifactStore) -> NDArray:
        return artifacts.load(self.backbone).extract_features(case.get_value(self.view, artifacts), self.pooling)
