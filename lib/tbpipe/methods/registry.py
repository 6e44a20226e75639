"""The built-in kinds of method, and the default methods of a study."""

from typing import Any

from tbpipe.errors import InputError
from tbpipe.methods.base import Method
from tbpipe.plugins import check_reference, import_object
from tbpipe.settings import describe_unknown

KINDS = {
    "sweep": "tbpipe.methods.sweep:SweepMethod",
    "resnet50": "tbpipe.methods.resnet50:ResNetMethod",
    "lungnet": "tbpipe.methods.lungnet:LungNetMethod",
    "lstm": "tbpipe.methods.lstm:LstmMethod",
    "semantic": "tbpipe.methods.semantic:SemanticMethod",
    "projections": "tbpipe.methods.projections:ProjectionMethod",
    "attention": "tbpipe.methods.attention:AttentionMethod",
    "extent": "tbpipe.methods.extent:ExtentMethod",
    "ensemble": "tbpipe.methods.ensemble:EnsembleMethod",
    "sklearn": "tbpipe.methods.sklearn:SklearnMethod",
    "torch": "tbpipe.methods.torch:TorchMethod",
}

DEFAULT_METHODS: dict[str, dict[str, Any]] = {
    "metadata": {"kind": "sweep", "features": ["metadata"]},
    "autoencoder": {"kind": "sweep", "features": ["codes"]},
    "autoencoder_metadata": {"kind": "sweep", "features": ["codes", "metadata"]},
    "resnet50": {"kind": "resnet50"},
    "lungnet": {"kind": "lungnet"},
    "lstm": {"kind": "lstm", "network": "lungnet"},
    "semantic": {"kind": "semantic", "network": "resnet50"},
    "measurements": {"kind": "sweep", "features": ["measurements"]},
    "projections": {"kind": "projections"},
    "attention": {"kind": "attention"},
    "extent": {"kind": "extent"},
    "ensemble": {"kind": "ensemble"},
}

NAMED_METHODS = DEFAULT_METHODS | {
    "foundation": {"kind": "sweep", "features": ["foundation"]},
    "outside_lungs": {"kind": "sweep", "features": ["outside_lungs"]},
}
"""The methods that a config can list by name alone."""


def is_custom_kind(kind: str) -> bool:
    return ":" in kind


def load_method_class(kind: str) -> type[Method]:
    """Import the class of a built-in kind, or of ``module:Class``. Raise `ValueError` if there is none."""
    if kind not in KINDS and not is_custom_kind(kind):
        raise ValueError(describe_unknown("kind", kind, KINDS))
    try:
        method_class = import_object(check_reference(KINDS.get(kind, kind)))
    except InputError as error:
        raise ValueError(str(error)) from None
    if not (isinstance(method_class, type) and issubclass(method_class, Method)):
        raise ValueError(f"'{kind}' is not a subclass of tbpipe.Method. For a network, use `kind: torch`.")
    required = ("get_inputs", "fit", "predict_proba", "save", "load")
    if missing := [name for name in required if getattr(method_class, name) is getattr(Method, name)]:
        raise ValueError(f"'{kind}' must implement {', '.join(missing)}.")
    if method_class.uses_gpu and method_class.cross_validate is not Method.cross_validate:
        raise ValueError(f"'{kind}' sets uses_gpu, so its fits are separate jobs. It cannot override cross_validate.")
    return method_class
