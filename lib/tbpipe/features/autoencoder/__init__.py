"""The per-lung 3D autoencoder (Kazlouski, ImageCLEF 2019): its settings, and its embeddings as features."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from tbpipe.errors import InputError
from tbpipe.features.base import FeatureExtractor
from tbpipe.inputs import Artifact, ArtifactStore, Case, FeatureRow
from tbpipe.model_selection.settings import EncodingSettings
from tbpipe.networks.settings import AugmentationSettings
from tbpipe.settings import Settings
from tbpipe.views.crops import CropView, SizedCropView

if TYPE_CHECKING:
    import pandas as pd

    from tbpipe.features.autoencoder.encoder import LungEncoder

DESCRIPTION_FILE = "autoencoder.json"
EXTENT_COLUMNS = tuple(f"{side}_{axis}_mm" for side in ("right", "left") for axis in ("width", "depth", "height"))
NEAR_ZERO_FRACTION = 1e-3


class Architecture(Settings):
    widths: tuple[PositiveInt, ...] = Field(default=(16, 32, 64, 64, 128), min_length=2)
    code_size: PositiveInt = 256
    """The dimension of the embedding."""

    @model_validator(mode="after")
    def _check_code_size(self) -> Self:
        if self.code_size <= 2 * self.widths[0]:
            raise ValueError("an embedding has two values per filter of the first layer, so `code_size` must be larger")
        return self


class AutoencoderDescription(Settings):
    """What is stored beside the weights of a trained autoencoder."""

    crops: CropView
    architecture: Architecture

    @classmethod
    def read(cls, directory: Path) -> Self:
        if not (directory / DESCRIPTION_FILE).is_file():
            raise InputError(
                f"autoencoder.trained: {directory} has no {DESCRIPTION_FILE}. "
                "Name a directory under results/model/autoencoders/ of the other study."
            )
        return cls.model_validate_json((directory / DESCRIPTION_FILE).read_bytes())


class AutoencoderSettings(Artifact):
    stage: ClassVar[str] = "autoencoder_final"
    role: ClassVar[str] = "autoencoder"
    private_fields: ClassVar[tuple[str, ...]] = ("trained",)

    crops: CropView = CropView()
    architectures: tuple[Architecture, ...] = Field(default=(Architecture(),), min_length=1)
    augmentation: AugmentationSettings = AugmentationSettings()
    lungs_per_step: PositiveInt = 8
    learning_rate: PositiveFloat = 1e-3
    validation_share: float = Field(default=0.1, gt=0, lt=1)
    patience: PositiveInt = 10
    joint_epochs: PositiveInt = 150
    """A maximum, like `side_epochs`: both stages stop early."""
    side_epochs: PositiveInt = 40
    final_epochs: PositiveInt = 2
    trained: Path | None = None
    """The directory of an autoencoder that another study trained, to be used instead of training one."""

    @model_validator(mode="after")
    def _check_crop_size(self) -> Self:
        for architecture in self.architectures:
            factor = 2 ** len(architecture.widths)
            if self.crops.size % factor or self.crops.size == factor:
                raise ValueError(
                    f"{len(architecture.widths)} `widths` halve the crop as often, "
                    f"so `crops.size` must be {2 * factor}, {3 * factor} or a larger multiple of {factor}"
                )
        return self

    def get_view(self) -> SizedCropView:
        """Return the crops that it reads. One from another study gets those that it was trained on."""
        return SizedCropView(**dict(AutoencoderDescription.read(self.trained).crops if self.trained else self.crops))

    def get_side_settings(self) -> Self:
        """Reset what only the final stage reads, so that changing it keeps the earlier checkpoints."""
        return self.model_copy(update={"final_epochs": 1})

    def list_joint_settings(self) -> list[Self]:
        """Return, for each architecture, only what the joint stage reads."""
        update = {"final_epochs": 1, "side_epochs": 1}
        return [self.model_copy(update=update | {"architectures": (entry,)}) for entry in self.architectures]

    def create(self, path: Path, cases: Sequence[Case], seed: int, device: str) -> None:
        from tbpipe.features.autoencoder.training import AutoencoderTrainer

        if self.trained:
            path.symlink_to(self.trained.resolve())
        else:
            crops = [case.get_value(self.get_view(), ArtifactStore()) for case in cases]
            AutoencoderTrainer(self, crops, [case.patient for case in cases], seed, device).train_all_stages(path)

    def load(self, path: Path, device: str) -> LungEncoder:
        from tbpipe.features.autoencoder.encoder import LungEncoder

        return LungEncoder(path, device)

    def describe_caveat(self, method_name: str) -> str:
        if self.trained:
            return "An autoencoder was taken from another study. Whether it saw any of these scans was not checked."
        return (
            "The autoencoder was trained once, on all training scans and without labels. So it saw the scans that "
            "cross-validation scores, unlabelled. It never saw the test scans. Scaling and PCA were fitted per fold."
        )


class AutoencoderFeatures(FeatureExtractor):
    """Both lungs' embeddings, and their sizes in mm."""

    stage: ClassVar[str] = "encode"
    uses_pca: ClassVar[bool] = True

    autoencoder: AutoencoderSettings

    def get_source(self) -> SizedCropView:
        return self.autoencoder.get_view()

    def get_artifact(self) -> AutoencoderSettings:
        return self.autoencoder

    def evaluate(self, case: Case, artifacts: ArtifactStore) -> FeatureRow:
        encoder = artifacts.load(self.autoencoder)
        return encoder.extract_features(case.get_value(encoder.view, artifacts))

    def get_encoding(self, name: str, table: pd.DataFrame, pca_components: tuple[int, ...] = ()) -> EncodingSettings:
        return EncodingSettings(
            name=name, near_zero=NEAR_ZERO_FRACTION, pca_components=pca_components, beside_pca=EXTENT_COLUMNS
        )
