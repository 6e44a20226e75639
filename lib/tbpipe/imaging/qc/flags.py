"""The record of one QC warning, and its form in tables."""

from collections.abc import Iterable

from tbpipe.settings import Settings


class QcFlag(Settings):
    """A warning that some measurements of a scan cannot be trusted.

    Attributes
    ----------
    name : str
        The identifier, such as ``left_lung_missing``. It alone determines which columns are invalid.
    message : str
        What was observed in this scan, with values.
    remedy : str
        What the user should do. Flags with the same name have the same remedy.
    """

    name: str
    message: str
    remedy: str


def create_side_flag(side: str, condition: str, message: str, remedy: str) -> QcFlag:
    """Create the flag ``SIDE_CONDITION``, which invalidates that side's columns and those of the whole chest."""
    effect = f"The {side} lung's columns and those of the whole chest are empty."
    return QcFlag(name=f"{side}_{condition}", message=message, remedy=f"{remedy} {effect}")


def format_qc_flags(flags: Iterable[QcFlag]) -> str:
    """Return the value of the ``qc_flags`` column: the names joined by ";", or "" if there is no flag."""
    return ";".join(flag.name for flag in flags)
