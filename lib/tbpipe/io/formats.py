"""Scan file suffixes and the files that make up an image.

This module is imported while the Snakefile is parsed, so it must not import heavy libraries.
"""

import os
import re
from pathlib import Path

NIFTI_SUFFIXES = (".nii.gz", ".nii")
NRRD_SUFFIXES = (".nrrd", ".nhdr")
METAIMAGE_SUFFIXES = (".mha", ".mhd")
SCAN_SUFFIXES = (*NIFTI_SUFFIXES, *NRRD_SUFFIXES, *METAIMAGE_SUFFIXES, ".dcm")


def strip_scan_suffix(name: str) -> str:
    """Remove a scan suffix from `name`, ignoring case. Other dots are kept, as in a DICOM UID."""
    return next((name[: -len(suffix)] for suffix in SCAN_SUFFIXES if name.lower().endswith(suffix)), name)


def list_scan_files(path: str | Path) -> list[Path]:
    """List every file that `read_scan` may read for `path`. A nonexistent `path` gives `[path]`."""
    path = Path(path)
    if path.is_dir():
        return list_directory_files(path)
    if path.suffix.lower() in (".nhdr", ".mhd") and path.is_file():
        return [path, *_list_detached_files(path)]
    return [path]


def list_directory_files(directory: Path) -> list[Path]:
    """List the files directly in `directory`, except hidden files, which file managers create and rewrite."""
    with os.scandir(directory) as entries:
        names = [entry.name for entry in entries if not entry.name.startswith(".") and not entry.is_dir()]
    return [directory / name for name in sorted(names)]


def read_header_fields(path: Path) -> dict[str, str]:
    """Read the text header of an NRRD or MetaImage file. Keys are lowercase and have no spaces."""
    return _parse_header(path)[0]


def _parse_header(path: Path) -> tuple[dict[str, str], list[str]]:
    """Return the header fields, and the file names that follow a data file value of LIST."""
    fields = {}
    with path.open("rb") as file:
        lines = (os.fsdecode(line).strip() for line in file)
        for line in lines:
            if not line and path.suffix.lower() in NRRD_SUFFIXES:
                break
            if match := re.match(r"([^#:=]+)[:=](.*)", line):
                key = match[1].replace(" ", "").lower()
                value = match[2].strip()
                fields[key] = value
                if key in ("datafile", "elementdatafile") and value.split()[:1] == ["LIST"]:
                    return fields, list(filter(None, lines))
                if key == "elementdatafile":
                    break
    return fields, []


def _list_detached_files(header_path: Path) -> list[Path]:
    fields, names = _parse_header(header_path)
    value = fields.get("datafile") or fields.get("elementdatafile", "LOCAL")
    if pattern_match := re.fullmatch(r"([^%]*%\d*d[^%\s]*) +(\d+) +(\d+) +(-?[1-9]\d*)( +\d+)?", value):
        first, last, step = map(int, pattern_match.group(2, 3, 4))
        names = [pattern_match[1] % number for number in range(first, last + (1 if step > 0 else -1), step)]
    elif not names and value.upper() != "LOCAL":
        names = [value]
    return [header_path.parent / name for name in names]
