"""Creating timm's feature extractors, with one meaning of `backbone.stages` for every architecture.

Stage k, from 0 to 4, is the last feature map of stride 2^(k+1). In an isotropic architecture, whose blocks all have
one stride as in a plain ViT, it is the output after k/4 of the blocks. Any other value is an index into timm's own
list of feature maps, so a negative one can select any of them.
"""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch

from tbpipe.errors import InputError
from tbpipe.networks.settings import BackboneSettings

LAST_STAGE = 4


@dataclass(frozen=True)
class Architecture:
    strides: tuple[int, ...]
    """Of each of timm's feature maps."""
    is_channels_last: bool
    can_resample_positions: bool
    """Whether it has timm's option to resample the position embeddings to the size of the input."""

    def get_stage_indices(self) -> dict[int, int]:
        """Return the index of the feature map of each stage that this architecture has."""
        if len(self.strides) > 1 and len(set(self.strides)) == 1:
            return {stage: math.ceil(stage * len(self.strides) / LAST_STAGE) - 1 for stage in range(1, LAST_STAGE + 1)}
        indices = {stride: index for index, stride in enumerate(self.strides)}
        return {stage: indices[2 ** (stage + 1)] for stage in range(LAST_STAGE + 1) if 2 ** (stage + 1) in indices}


@cache
def inspect_architecture(name: str) -> Architecture:
    """Describe the timm model `name` without allocating its weights."""
    if not timm.is_model(name):
        raise InputError(f"timm knows no pretrained model '{name}'. Check `backbone.name` in the config.")
    try:
        with torch.device("meta"):
            model = timm.create_model(name, features_only=True)
        strides = tuple(model.feature_info.reduction(index) for index in range(len(model.feature_info)))
    except Exception as error:
        raise InputError(
            f"timm cannot create {name} as a feature extractor ({summarize_error(error)}). "
            "Check `backbone.name` in the config."
        ) from error
    return Architecture(
        strides=strides,
        is_channels_last=getattr(model, "output_fmt", None) == "NHWC",
        can_resample_positions=any(hasattr(module, "dynamic_img_size") for module in model.modules()),
    )


def resolve_stages(settings: BackboneSettings) -> tuple[int, ...]:
    """Return timm's `out_indices` for `settings.stages`, or raise an `InputError` if the model lacks a stage."""
    if settings.raw_maps:
        return settings.stages
    architecture = inspect_architecture(settings.name)
    map_count = len(architecture.strides)
    stage_indices = architecture.get_stage_indices()
    indices = stage_indices | {index - map_count: index for index in range(map_count)}
    indices |= {index: index for index in range(LAST_STAGE + 1, map_count)}
    if missing := [stage for stage in settings.stages if stage not in indices]:
        raise InputError(
            f"The backbone {settings.name} has no stage {missing[0]}. Stage k is the feature map of stride 2^(k+1), "
            f"or the output after k/4 of the blocks if all have one stride. Set `backbone.stages` in the config to "
            f"some of {list(stage_indices)}, or to values from {-map_count} to -1, which count the model's "
            f"{map_count} feature maps from the end."
        )
    return tuple(indices[stage] for stage in settings.stages)


def create_feature_extractor(settings: BackboneSettings, weights_path: Path | None = None) -> Any:
    """Create the timm model that returns the maps of `settings.stages`. Without `weights_path` it is untrained."""
    options: dict[str, Any] = {"features_only": True, "out_indices": resolve_stages(settings)}
    if inspect_architecture(settings.name).can_resample_positions:
        options |= {"dynamic_img_size": True, "dynamic_img_pad": True}
    if weights_path:
        overlay: dict[str, Any] = {"file": str(weights_path)}
        if weights_path.suffix != ".npz":
            overlay["custom_load"] = False  # or timm reads the file of a ViT that was trained in JAX as .npz
        options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
    return timm.create_model(settings.name, **options)


def summarize_error(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:200]}"
