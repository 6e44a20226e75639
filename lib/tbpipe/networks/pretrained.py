"""Getting pretrained weights. Without them a run stops; it never goes on with random ones."""

from pathlib import Path

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from tbpipe.errors import InputError
from tbpipe.networks.backbones import Backbone
from tbpipe.networks.settings import BackboneSettings
from tbpipe.networks.timm_models import resolve_stages

_FILE = "model.safetensors"


def fetch_weights(settings: BackboneSettings) -> Path:
    """Return `settings.weights`, or the hub's file, which is downloaded once into the user's cache."""
    if settings.weights:
        return settings.weights
    try:
        repository = timm.get_pretrained_cfg(settings.name).hf_hub_id
    except AttributeError, RuntimeError:
        repository = None
    if not repository:
        raise InputError(f"timm knows no pretrained model '{settings.name}'. Check `backbone.name` in the config.")
    cached = try_to_load_from_cache(repository, _FILE)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, _FILE))
    except Exception as error:
        raise InputError(
            f"The weights of {settings.name} could not be downloaded ({type(error).__name__}). Run `tbpipe fetch` in "
            f"this study on a machine that has a network and shares your home directory, or download {_FILE} from "
            f"https://huggingface.co/{repository} and name it as `backbone.weights` in the config."
        ) from error


def load_pretrained_backbone(settings: BackboneSettings) -> Backbone:
    """Load the weights, and raise an `InputError` now for a backbone that would fail in training."""
    resolve_stages(settings)  # before a download that may be long
    weights = fetch_weights(settings)
    try:
        backbone = Backbone(settings, weights)
    except Exception as error:
        raise InputError(
            f"{weights} could not be loaded as the weights of {settings.name} ({str(error).strip()[:200]}). "
            "Check `backbone.name` and `backbone.weights` in the config."
        ) from error
    backbone.check_feature_maps()
    return backbone
