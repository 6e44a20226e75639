"""The layout of a model's directory, and the integrity checks that precede any use of it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from tbpipe.errors import InputError
from tbpipe.inference.manifest import FORMAT, Manifest
from tbpipe.io.files import write_text

COPY_AGAIN = "Copy the whole directory again from the study's results/model."
ARTIFACT_PATHS = {
    "autoencoder": "autoencoders/{}",
    "backbone": "backbones/{}.safetensors",
    "references": "references/{}.npz",
}
LOADED_DIRECTORIES = ("methods", "autoencoders", "backbones", "references")
LOADED_SUFFIXES = (".json", ".onnx", ".safetensors", ".npz", ".skops")


@dataclass(frozen=True)
class ModelDirectory:
    root: Path

    @property
    def manifest_path(self) -> Path:
        return self.root / "manifest.json"

    @property
    def card_path(self) -> Path:
        return self.root / "README.md"

    @property
    def checksums_path(self) -> Path:
        """In the format of `sha256sum`."""
        return self.root / "SHA256SUMS"

    def get_fit_path(self, method: str) -> Path:
        return self.root / "methods" / method

    def get_artifact_path(self, role: str, name: str) -> Path:
        return self.root / ARTIFACT_PATHS[role].format(name)

    @property
    def digest(self) -> str:
        """A short hash of all the model's files."""
        return _hash_file(self.checksums_path)[:12]

    def write_checksums(self) -> None:
        """List every file's checksum. The card is left out, so that its owner can add to it."""
        names = sorted(
            path.relative_to(self.root).as_posix()
            for path in self.root.rglob("*")
            if path.is_file() and path not in (self.card_path, self.checksums_path)
        )
        write_text(self.checksums_path, "".join(f"{_hash_file(self.root / name)}  {name}\n" for name in names))

    def read_manifest(self) -> Manifest:
        if not self.manifest_path.is_file() and not self.checksums_path.is_file():
            raise InputError(
                f"{self.root} is not a tbpipe model: it has no {self.manifest_path.name}. "
                "Give the directory results/model of a finished study."
            )
        try:
            values = json.loads(self.manifest_path.read_bytes())
            # The format comes first, since a newer one may keep its checksums in another way.
            self._check_format(values.get("format") if isinstance(values, dict) else None)
            self._check_files()
        except OSError as error:
            raise self._make_corrupt_error(Path(error.filename), f"cannot be read ({error.strerror})") from None
        except ValueError:
            raise self._make_corrupt_error(self.manifest_path, "is not valid JSON") from None
        try:
            return Manifest.parse(values, str(self.manifest_path))
        except InputError as error:
            raise InputError(f"{error}\nThis tbpipe cannot use the model. Upgrade it, or ask for a new copy.") from None

    def _make_corrupt_error(self, path: Path, cause: str) -> InputError:
        return InputError(f"The model is corrupt: {path} {cause}. {COPY_AGAIN}")

    def _check_format(self, number: object) -> None:
        if not isinstance(number, int) or number < 1:
            raise self._make_corrupt_error(self.manifest_path, "gives no format")
        if number > FORMAT:
            raise InputError(
                f"{self.root} has format {number}, from a newer tbpipe; this one reads up to format {FORMAT}. "
                "Upgrade tbpipe."
            )

    def _check_files(self) -> None:
        for path in self.root.rglob("*"):
            if path.is_symlink() and not path.resolve().is_relative_to(self.root.resolve()):
                raise InputError(f"{path} is a link that leads out of the model's directory. Copy it with `cp -rL`.")
        lines = self.checksums_path.read_text(encoding="utf-8", errors="replace").splitlines()
        listed = {self.root / name: checksum for checksum, _, name in (line.partition("  ") for line in lines)}
        present = {path for path in self.root.rglob("*") if path.is_file()}
        if self.manifest_path not in listed:
            raise self._make_corrupt_error(self.checksums_path, f"does not list {self.manifest_path.name}")
        for path, checksum in listed.items():
            # Only files that were found inside the directory are opened, whatever the list says.
            if path not in present:
                raise self._make_corrupt_error(path, "is missing")
            if _hash_file(path) != checksum:
                raise self._make_corrupt_error(path, "does not match its checksum")
        for path in sorted(present - listed.keys()):
            is_loaded = path.suffix in LOADED_SUFFIXES and not path.name.startswith(".")
            if is_loaded and path.relative_to(self.root).parts[0] in LOADED_DIRECTORIES:
                raise self._make_corrupt_error(path, f"is not listed in {self.checksums_path.name}")


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
