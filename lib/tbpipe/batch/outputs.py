"""An output directory of the user's choice, in which tbpipe replaces only the files that it wrote itself."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tbpipe.errors import InputError
from tbpipe.importers.output_layout import CHECKSUMS_FILE, LUNGS_FILE
from tbpipe.io.files import write_atomically


class UserFileError(InputError):
    """An output would replace a file that the user wrote or edited."""


class OutputDirectory:
    """A hidden file lists the checksums of what was written, so a file that was edited since counts as the user's."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._checksums_path = root / CHECKSUMS_FILE
        with _explain_os_errors(root):
            root.mkdir(parents=True, exist_ok=True)
            self._checksums_path.touch()
            self._checksums = set(self._checksums_path.read_text().split())

    def is_user_file(self, path: Path) -> bool:
        with _explain_os_errors(self.root):
            return path.is_file() and _compute_checksum(path) not in self._checksums

    def check_replaceable(self, paths: Iterable[Path]) -> None:
        """Raise `UserFileError` if one of these files, or a file in one of these directories, is the user's."""
        for path in filter(self.is_user_file, _list_files(paths)):
            remedy = (
                f"To measure with it, add --masks {self.root}. Otherwise move" if path.name == LUNGS_FILE else "Move"
            )
            raise UserFileError(
                f"{path} would be replaced, but tbpipe did not write it, or it was edited since. "
                f"{remedy} it away, or give --out another directory."
            )

    @contextmanager
    def replace_file(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path to write. It is registered before it replaces `path`, so a kill loses no checksum."""
        with _explain_os_errors(self.root), write_atomically(path) as temporary_path:
            yield temporary_path
            self.check_replaceable([path])
            self._register([temporary_path])

    @contextmanager
    def register_files(self, *paths: Path) -> Iterator[None]:
        """Register the files and directories that the block writes by other means than `replace_file`."""
        self.check_replaceable(paths)
        with _explain_os_errors(self.root):
            yield
            self._register(_list_files(paths))

    def remove_files(self, paths: Iterable[Path]) -> None:
        """Remove those of `paths` that tbpipe wrote, and the subdirectories that this leaves empty."""
        for path in paths:
            if path.is_file() and not self.is_user_file(path):
                with _explain_os_errors(self.root):
                    path.unlink()
                with suppress(OSError):
                    path.parent.rmdir()

    def _register(self, paths: Iterable[Path]) -> None:
        checksums = set(map(_compute_checksum, paths)) - self._checksums
        with self._checksums_path.open("a") as file:
            file.writelines(f"{checksum}\n" for checksum in sorted(checksums))
        self._checksums |= checksums


@contextmanager
def _explain_os_errors(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or root}: {error.strerror}. Give --out a writable directory.") from None


def _list_files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (path, *(path.rglob("*") if path.is_dir() else ())) if file.is_file()]


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]
