"""Digests of what a job depends on: data files, Python modules and library versions."""

import ast
import hashlib
import json
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tbpipe.io.files import write_text
from tbpipe.io.formats import list_scan_files
from tbpipe.plugins import IMPORTED_MODULES

STATE_DIRECTORY = Path(".snakemake/tbpipe")
"""What tbpipe writes while Snakemake parses the workflow. It can be deleted between runs."""

PACKAGE_PARENT = Path(__file__).parents[2]
PACKAGE_PREFIX = "<tbpipe>/"
UNTRACKED_MODULES = frozenset(
    f"tbpipe{name}"
    for name in (
        "",
        ".errors",
        ".allocation",
        ".stages.conda",
        ".stages.fingerprints",
        ".stages.records",
        ".stages.job",
    )
)
"""They launch jobs or list exports, and cannot change a result."""
DISTRIBUTION_NAMES = {"sklearn": "scikit-learn", "PIL": "pillow", "yaml": "pyyaml"}
"""Common import names that differ from their distribution's. Looking one up takes a second."""
TIMESTAMP_RESOLUTION_NS = 2 * 10**9


def compute_digest(value: object) -> str:
    """Hash a value that can be serialized as JSON."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20]


def digest_data(path: Path) -> str | None:
    """Hash the content of a file, a directory or a detached header with its data. Return None if it is absent."""
    files = list_scan_files(path)

    def hash_files() -> str:
        return compute_digest([_hash_file(file) for file in files])

    try:
        return _cache_by_signature("data", files, hash_files)
    except OSError:
        return None


@cache
def digest_module(location: str) -> str | None:
    """Hash the module at a location from `trace_code`. Return None if it is absent or has a syntax error."""
    path = PACKAGE_PARENT / location.removeprefix(PACKAGE_PREFIX) if location.startswith(PACKAGE_PREFIX) else location
    try:
        return _analyze_module(Path(path))[0]
    except OSError, SyntaxError:
        return None


@cache
def get_library_version(distribution: str) -> str | None:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(distribution)
    except PackageNotFoundError:
        return None


def trace_code(start_time_ns: int) -> tuple[dict[str, str], dict[str, str | None]]:
    """Return the digests of the source modules that this process has loaded, and the versions of their libraries.

    Source modules are tbpipe's and the user's. A library counts if one of them imports it and it was loaded. A module
    that was edited after `start_time_ns` gets a digest that matches nothing, since either version may have run.
    """
    paths = {name: path for name, module in list(sys.modules.items()) if (path := _get_source_path(name, module))}
    study_directory = Path.cwd()
    packages = {name.partition(".")[0] for name in ("tbpipe", *IMPORTED_MODULES)}
    packages |= {name.partition(".")[0] for name, path in paths.items() if path.is_relative_to(study_directory)}
    modules: dict[str, str] = {}
    while pending := [name for name in paths if name.partition(".")[0] in packages]:
        for name in pending:
            path = paths.pop(name)
            digest, imported_packages = _analyze_module(path)
            packages.update(imported_packages)
            modules[_get_location(name, path)] = digest if path.stat().st_ctime_ns < start_time_ns else "edited"
    libraries = [name for name in packages - {"tbpipe"} if _is_installed_library(name)]
    versions = {name: get_library_version(name) for library in libraries for name in _find_distributions(library)}
    return dict(sorted(modules.items())), dict(sorted(versions.items()))


def _get_source_path(name: str, module: Any) -> Path | None:
    file_name = str(getattr(module, "__dict__", {}).get("__file__"))
    if name in UNTRACKED_MODULES or name == "__main__" or not file_name.endswith(".py"):
        return None
    if not name.startswith("tbpipe.") and _is_library_path(file_name):
        return None
    return path if (path := Path(file_name)).is_absolute() and path.is_file() else None


def _is_library_path(file_name: str) -> bool:
    return "/site-packages/" in file_name or "/dist-packages/" in file_name or file_name.startswith(_get_stdlib_path())


@cache
def _get_stdlib_path() -> str:
    return sysconfig.get_path("stdlib")


def _is_installed_library(name: str) -> bool:
    file_name = getattr(sys.modules.get(name), "__file__", None)
    return name not in sys.stdlib_module_names and bool(file_name) and _is_library_path(str(file_name))


def _find_distributions(library: str) -> Sequence[str]:
    from importlib.metadata import packages_distributions

    name = DISTRIBUTION_NAMES.get(library, library)
    return [name] if get_library_version(name) else packages_distributions().get(library, [])


def _get_location(name: str, path: Path) -> str:
    """Return a path that stays valid when tbpipe is reinstalled or the study is moved."""
    if name.startswith("tbpipe."):
        return f"{PACKAGE_PREFIX}{path.relative_to(PACKAGE_PARENT)}"
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _analyze_module(path: Path) -> tuple[str, list[str]]:
    """Return a module's digest, and the top-level packages that it imports.

    The digest covers the syntax tree without docstrings and error messages, and an ONNX file of the same name.
    """
    files = [path, *filter(Path.is_file, [path.with_suffix(".onnx")])]

    def parse_module() -> tuple[str, list[str]]:
        tree = ast.parse(path.read_bytes())
        imported: set[str] = set()
        for node in _walk_statements(tree):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(str(node.module))
            elif isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
                node.exc.args = []
            elif isinstance(body := getattr(node, "body", None), list):
                body[:] = [statement for statement in body if not _is_docstring(statement)]
        # As text, since the tree's own form differs between versions of Python.
        digest = compute_digest([ast.unparse(tree), *map(_hash_file, files[1:])])
        return digest, sorted({name.partition(".")[0] for name in imported})

    return _cache_by_signature("module", files, parse_module)


def _walk_statements(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _walk_statements(child)


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _cache_by_signature[T](category: str, files: Sequence[Path], compute: Callable[[], T]) -> T:
    """Cache `compute()` on disk until one of `files` changes. No program can restore a file's inode and ctime."""
    stats = [file.stat() for file in files]
    signature = compute_digest([(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats])
    cache_path = STATE_DIRECTORY / "digests" / category / signature
    try:
        return json.loads(cache_path.read_bytes())
    except FileNotFoundError, ValueError:
        value = compute()
    # A second write within the file system's resolution would leave the same signature.
    if all(stat.st_ctime_ns < time.time_ns() - TIMESTAMP_RESOLUTION_NS for stat in stats):
        write_text(cache_path, json.dumps(value))
    return value
