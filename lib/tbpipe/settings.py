"""The base class of all settings, and the messages for invalid ones."""

import hashlib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from tbpipe.errors import InputError


class Settings(BaseModel):
    """Immutable, hashable values with defaults. An unknown key is an error that suggests the closest valid one."""

    model_config = ConfigDict(
        frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True, validate_default=True
    )

    private_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that hold paths or scan ids, which a saved model must not contain."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            unknown_keys = [key for key in values if key not in cls.model_fields]
            if unknown_keys:
                raise ValueError(" ".join(describe_unknown("setting", key, cls.model_fields) for key in unknown_keys))
        return values

    @model_validator(mode="after")
    def _reject_sets(self) -> Self:
        for name, value in vars(self).items():
            if isinstance(value, set | frozenset):
                raise ValueError(f"'{name}' is a set, whose order differs between processes. Declare it as a tuple")
        return self

    @classmethod
    def parse(cls, values: Any, source: str, section: str = "") -> Self:
        """Validate the `values` under `section` of the file `source`, and report all errors in one `InputError`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            lines = []
            for detail in error.errors():
                key = ".".join(str(name) for name in (section, *detail["loc"]) if name != "")
                cause = detail["msg"].removeprefix("Value error, ")
                lines.append(": ".join(filter(None, (source, key, cause))))
            raise InputError("\n".join(lines)) from None

    @property
    def digest(self) -> str:
        """A short hash of the class and the values."""
        text = f"{type(self).__module__}:{type(self).__qualname__}{self.model_dump_json()}"
        return hashlib.sha256(text.encode()).hexdigest()[:10]

    def clear_private_fields(self) -> Self:
        """Return a copy in which `private_fields` have their defaults, in nested settings too."""
        fields = type(self).model_fields
        nested = {name: getattr(self, name) for name in fields}
        update = {name: value.clear_private_fields() for name, value in nested.items() if isinstance(value, Settings)}
        return self.model_copy(update=update | {name: fields[name].default for name in self.private_fields})


def describe_unknown(category: str, name: object, valid_names: Iterable[str]) -> str:
    """Return a message that `name` is not among `valid_names`, with the closest match."""
    choices = list(valid_names)
    matches = get_close_matches(str(name), choices, n=1) or get_close_matches(str(name).lower(), choices, n=1)
    advice = f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(choices)}."
    return f"unknown {category} '{name}'. {advice}"


def _check_ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("give the lowest and then the highest value, not a width and a level")
    return bounds


Window = Annotated[tuple[float, float], AfterValidator(_check_ascending)]
"""The lowest and the highest value of a range."""
