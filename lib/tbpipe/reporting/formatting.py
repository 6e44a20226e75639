"""Notices and text formatting that the pages, the figures and the terminal output have in common."""

import re

from tbpipe.study.label_checks import MIN_RELIABLE_PATIENTS
from tbpipe.study.sample import make_safe_key

RESEARCH_USE = "For research use only. Not a medical device, and not for diagnosis."
SYNTHETIC = "SYNTHETIC DATA: the findings are simulated, so these scores say nothing about patients."
UNRELIABLE = f"Fewer than {MIN_RELIABLE_PATIENTS} patients in a class: the interval is unreliable."


def get_set_title(name: str) -> str:
    """Return the display name of the set `name`, such as "Cross-validation" for "cv"."""
    return {"cv": "Cross-validation", "train": "Training set"}.get(name, f"{name.capitalize()} set")


def format_count(quantity: int, noun: str) -> str:
    """Format `quantity` followed by `noun`, which is pluralized unless `quantity` is 1."""
    return f"{quantity:,} {noun}{'' if quantity == 1 else 's'}"


def make_file_stem(name: str) -> str:
    """Convert a target or column `name` to a string that is safe in a file name."""
    return name if re.fullmatch(r"[a-z0-9_]{1,40}", name) else make_safe_key(name)
