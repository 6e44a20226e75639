"""Importing the classes and functions that a config or a job names as ``module:attribute``."""

import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, PlainSerializer

from tbpipe.errors import InputError

IMPORTED_MODULES: set[str] = set()
"""The modules that this process imported by name. A job's results depend on them."""


def check_reference(reference: str) -> str:
    """Return `reference` if it has the form ``package.module:attribute``."""
    module, _, attribute = reference.partition(":")
    if not all(name.isidentifier() for name in (*module.split("."), *attribute.split("."))):
        raise ValueError(f"'{reference}' must name a module and an attribute of it, as in 'my_models:build_network'")
    return reference


Reference = Annotated[str, AfterValidator(check_reference)]


def get_module_name(reference: str) -> str:
    return reference.partition(":")[0]


def add_import_directory(directory: Path) -> None:
    """Append `directory` to the import path. At its start, a file such as ``random.py`` would break libraries."""
    if (path := str(directory.resolve())) not in sys.path:
        sys.path.append(path)


def import_object(reference: str) -> Any:
    """Import ``module:attribute``. Errors in the module's own code keep their traceback."""
    module = get_module_name(reference)
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"'{reference}' cannot be imported: there is no module '{error.name}'. "
            "Install it, or put its file in the directory that the command runs in."
        ) from None
    IMPORTED_MODULES.add(module)
    try:
        return resolve_name(reference)
    except AttributeError as error:
        raise InputError(f"'{reference}' cannot be imported: {error}. Correct the name.") from None


def serialize_object(settings: BaseModel) -> dict[str, Any]:
    """Return the JSON form of `settings` with its class, which a `Polymorphic` field reads back."""
    reference = f"{type(settings).__module__}:{type(settings).__qualname__}"
    return {"class": reference, "settings": settings.model_dump(mode="json")}


def _deserialize_object(value: Any) -> Any:
    return import_object(value["class"]).model_validate(value["settings"]) if isinstance(value, dict) else value


type Polymorphic[T] = Annotated[T, BeforeValidator(_deserialize_object), PlainSerializer(serialize_object)]
"""An instance of any subclass of `T`. Reading one imports its module, so a saved model never contains one."""
