"""Recursive listing of a user's directories."""

import os
from collections.abc import Iterator
from pathlib import Path

from tbpipe.errors import InputError


def walk_directory(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory under `root` with its sorted file names, skipping hidden entries and `__MACOSX`."""
    if not root.is_dir():
        raise InputError(f"{root} is not a directory. Check the path.")
    visited = {root.resolve()}
    for parent, subdirectories, files in os.walk(root, onerror=_raise_listing_error, followlinks=True):
        unvisited = []
        for name in sorted(subdirectories):
            # Symlinks may form a cycle, or point to the same directory twice.
            if (
                not name.startswith((".", "__MACOSX"))
                and (resolved_path := Path(parent, name).resolve()) not in visited
            ):
                visited.add(resolved_path)
                unvisited.append(name)
        subdirectories[:] = unvisited
        yield Path(parent), sorted(name for name in files if not name.startswith("."))


def _raise_listing_error(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be listed: {error.strerror}. Check its permissions.")
