"""File names in an output directory of `tbpipe measure` and `tbpipe predict`.

Scan and mask discovery needs them too, so that it does not treat an earlier run's outputs as inputs.
"""

import os
import re
from pathlib import Path

from tbpipe.study.sample import make_safe_key

CHECKSUMS_FILE = ".tbpipe-files"
LUNGS_FILE = "lungs.nii.gz"
FINDING_NAMES = ("ground_glass", "dense", "nodular", "cavity", "calcified", "fluid")
"""The keys of `Examination.regions`. Importing them would make discovery import scipy, which is slow."""

_PLAIN_NAME = re.compile(r'(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[^.<>:"/\\|?*][^<>:"/\\|?*]*', re.IGNORECASE)
_OVERLAY_FILE = re.compile(rf"({'|'.join(FINDING_NAMES)}|heatmap_.+)\.nii\.gz")
_TOP_LEVEL_SUFFIXES = (".html", ".csv", ".json")


def get_report_name(scan_id: str) -> str:
    """Return the file name of a scan's CT report."""
    return f"{_make_file_name(scan_id)}.html"


def get_directory_name(scan_id: str) -> str:
    """Return the name of the directory for a scan's NIfTI files."""
    return make_safe_key(scan_id) if scan_id.lower().endswith(_TOP_LEVEL_SUFFIXES) else _make_file_name(scan_id)


def get_heatmap_name(column: str) -> str:
    """Return the file name of the heat map for a probability column, such as ``caverns`` or ``type:focal``."""
    return f"heatmap_{_make_file_name(column.replace(':', '.', 1))}.nii.gz"


def decode_name(name: str | Path) -> str:
    """Escape the bytes of a file name that are not valid UTF-8, which neither JSON nor HTML can carry."""
    return os.fsencode(name).decode(errors="backslashreplace")


def is_output_directory(path: Path) -> bool:
    return os.path.isfile(path / CHECKSUMS_FILE)  # noqa: PTH113 (it also returns False without permission)


def is_overlay_file(path: Path) -> bool:
    """Return whether `path` is a finding or a heat map, also in a copy that has lost the hidden checksum file."""
    if not _OVERLAY_FILE.fullmatch(path.name):
        return False
    root = path.parent.parent
    has_report = is_output_directory(root) and (root / f"{path.parent.name}.html").exists()
    return has_report or path.with_name(LUNGS_FILE).exists()


def is_output_file(path: Path) -> bool:
    """Return whether `path` is an output, or an edited copy of a lung mask among the outputs."""
    if path.suffix in _TOP_LEVEL_SUFFIXES:
        return is_output_directory(path.parent)
    if path.name == LUNGS_FILE and is_output_directory(path.parent.parent):
        return True
    if path.name.startswith("lungs"):
        siblings = (path.with_name(f"{finding}.nii.gz") for finding in FINDING_NAMES)
        return any(sibling.exists() and is_overlay_file(sibling) for sibling in siblings)
    return is_overlay_file(path)


def _make_file_name(name: str) -> str:
    """Return `name` if it is a valid file name on every system, and otherwise a simplified name with a hash."""
    is_plain = _PLAIN_NAME.fullmatch(name) and name.isprintable() and len(name.encode()) <= 200
    return name if is_plain else make_safe_key(name)
