"""Atomic writes, so that an interrupted job leaves no file that looks complete."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path` for a file or a directory. It replaces `path` when the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name keeps its suffix, by which most writers choose their format.
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    remove_path(temporary_path)
    try:
        yield temporary_path
        if temporary_path.is_dir():
            remove_path(path)
        temporary_path.replace(path)
    finally:
        remove_path(temporary_path)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty temporary directory that replaces `path` when the block ends."""
    with write_atomically(path) as temporary_directory:
        temporary_directory.mkdir()
        yield temporary_directory


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def remove_temporary_files(path: Path) -> None:
    """Remove what `write_atomically(path)` left behind in processes that were killed."""
    for temporary_path in path.parent.glob(f".[0-9]*.{glob.escape(path.name)}"):
        remove_path(temporary_path)


def remove_path(path: Path) -> None:
    """Remove a file or a directory tree, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
