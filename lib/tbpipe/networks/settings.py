"""The settings of training, augmentation and backbones. Parsing a config imports this module, so it needs no torch."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from tbpipe.settings import Settings

PoolingMode = Literal["halves", "patches"]


class TrainingSettings(Settings):
    """A fixed budget, since there are too few positives for early stopping."""

    steps: PositiveInt = 1500
    scans_per_step: PositiveInt = 8
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.05
    all_grades: bool = True
    """Whether a network with one output per ordinal target learns every cut between its grades, or only its own."""


class AugmentationSettings(Settings):
    """The maximum of each transform. `shift` and `crop` are fractions of the image's size."""

    probability: float = Field(default=0.5, ge=0, le=1)
    """Of each transform, independently."""
    shift: float = Field(default=0.04, ge=0, le=0.5)
    rotation_degrees: float = Field(default=8, ge=0, le=45)
    scale: float = Field(default=0.08, ge=0, le=0.5)
    crop: float = Field(default=0.06, ge=0, le=0.5)
    shear: float = Field(default=0.05, ge=0, le=0.3)


class BackboneSettings(Settings):
    private_fields: ClassVar[tuple[str, ...]] = ("weights",)

    name: str = "resnet50.a1_in1k"
    """A timm model that returns feature maps. If it rejects an image size, images get its pretraining size."""
    weights: Path | None = None
    """A local file of its weights, instead of the one on the Hugging Face hub."""
    stages: tuple[int, ...] = Field(default=(4,), min_length=1)
    """The feature maps that are read, as `tbpipe.networks.timm_models` numbers them. Later layers are dropped."""
    raw_maps: bool = False
    """Read `stages` as timm's own indices, and every map as channel-first. A model of format 1 was trained so."""
    frozen: bool = False
    learning_rate_share: PositiveFloat = 0.1
    """The backbone's learning rate as a fraction of the head's."""

    @field_validator("name")
    @classmethod
    def _reject_source_prefix(cls, name: str) -> str:
        # timm reads a name such as hf-hub:owner/model as a location to load from, and a manifest is untrusted.
        if not name.replace(".", "_").replace("-", "_").isidentifier():
            raise ValueError(f"'{name}' is not the plain name of a timm architecture")
        return name
