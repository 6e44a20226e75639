"""Loading a saved model's methods, each when it is first needed."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tbpipe.errors import InputError
from tbpipe.features.tables import FeatureTable, Metadata
from tbpipe.inference.directory import ModelDirectory
from tbpipe.inference.manifest import Manifest
from tbpipe.inputs import ArtifactStore, Input, ScanInput
from tbpipe.methods.base import Method
from tbpipe.methods.context import Context
from tbpipe.methods.data import MethodOutput
from tbpipe.methods.prediction import FittedMethod
from tbpipe.methods.registry import is_custom_kind
from tbpipe.plugins import get_module_name


class UnusableModelError(InputError):
    """An error of the model, with which every other scan would fail as well."""


class MethodLoader:
    """`trusted_modules` are those that the caller allows it to import. Methods go by name."""

    def __init__(self, directory: ModelDirectory, manifest: Manifest, trusted_modules: Collection[str]) -> None:
        self.directory = directory
        self.manifest = manifest
        self.digest = directory.digest
        self._trusted_modules = trusted_modules
        self._fitted: dict[str, Method] = {}
        self._artifact_cache: dict[Path, Any] = {}

    def is_available(self, name: str) -> bool:
        """Return whether the method's class is built in, or in a trusted module."""
        kind = self.manifest.methods[name].kind
        return not is_custom_kind(kind) or self._make_context(name).is_trusted(get_module_name(kind))

    def create_method(self, name: str) -> Method:
        """Return the method without its fit, which for a network spares importing torch."""
        saved = self.manifest.methods[name]
        with self._report_errors(name, self.directory.manifest_path):
            if is_custom_kind(saved.kind):
                self._make_context(name).require_module(get_module_name(saved.kind))
            return saved.create_method()

    def load_method(self, name: str) -> FittedMethod:
        """Return the fitted method, with the artifacts of the inputs that it requires."""
        names = self.manifest.methods[name].artifact_names
        paths = {role: self.directory.get_artifact_path(role, artifact) for role, artifact in names.items()}
        artifacts = ArtifactStore(paths, cache=self._artifact_cache)
        for value in self._get_required_inputs(name).values():
            for artifact in value.list_artifacts() if isinstance(value, ScanInput) else ():
                with self._report_errors(name, paths[artifact.role]):
                    artifacts.load(artifact)
        tables: dict[ScanInput, Sequence[str]] = {
            FeatureTable(name=table): columns for table, columns in self.manifest.feature_tables.items()
        }
        return FittedMethod(self._load_fit(name), self.manifest.get_targets(name), artifacts, tables)

    def list_dependencies(self, name: str, column: str | None = None) -> list[str]:
        """Return the methods behind one column, or all columns, of the method `name`, and last `name` itself."""
        inputs = self._get_required_inputs(name, column).values()
        first_stages = [value.method for value in inputs if isinstance(value, MethodOutput)]
        return list(dict.fromkeys([*(d for other in first_stages for d in self.list_dependencies(other)), name]))

    def list_metadata_columns(self, name: str) -> list[str]:
        """Return the metadata that reaches the method's predictions, without columns that were constant."""
        reads = [columns for table, columns in self._list_table_reads(name) if table == Metadata()]
        return [c for c in self.manifest.metadata if any(columns is None or c in columns for columns in reads)]

    def list_feature_tables(self, name: str) -> dict[str, list[str]]:
        """Return the feature tables that the method reads, each with its required columns."""
        tables: dict[str, list[str]] = {}
        for table, columns in self._list_table_reads(name):
            if isinstance(table, FeatureTable):
                required = self.manifest.feature_tables.get(table.name, ()) if columns is None else columns
                tables[table.name] = list(dict.fromkeys([*tables.get(table.name, ()), *required]))
        return tables

    def _list_table_reads(self, name: str) -> Iterator[tuple[Input, list[str] | None]]:
        for dependency in self.list_dependencies(name):
            for key, value in self._get_required_inputs(dependency).items():
                if isinstance(value, Metadata | FeatureTable):
                    yield value, self._get_selecting_method(dependency).list_required_columns(key)

    def _get_required_inputs(self, name: str, column: str | None = None) -> dict[str, Input]:
        method = self._get_selecting_method(name)
        inputs = method.get_inputs()
        return {key: inputs[key] for key in method.list_required_inputs(column)}

    def _get_selecting_method(self, name: str) -> Method:
        """Return the method, with its fit only if that determines which inputs it reads."""
        method = self.create_method(name)
        return self._load_fit(name) if method.selects_inputs else method

    def _load_fit(self, name: str) -> Method:
        if name not in self._fitted:
            if self.directory.digest != self.digest:
                raise UnusableModelError(f"{self.directory.root} has changed since it was opened. Predict again.")
            method = self.create_method(name)
            with self._report_errors(name, self.directory.get_fit_path(name)):
                method.load(self.directory.get_fit_path(name), self._make_context(name))
            self._fitted[name] = method
        return self._fitted[name]

    def _make_context(self, name: str) -> Context:
        return Context(self.manifest.get_targets(name), name, trusted_modules=self._trusted_modules)

    @contextmanager
    def _report_errors(self, name: str, path: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise UnusableModelError(str(error)) from None
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            if is_custom_kind(kind := self.manifest.methods[name].kind):
                raise UnusableModelError(
                    f"The method '{name}' cannot be loaded with the class {kind} ({type(error).__name__}: {cause}). "
                    "Use the version of that module that the study had."
                ) from error
            raise UnusableModelError(
                f"{path} cannot be loaded ({type(error).__name__}: {cause}). The model was written by tbpipe "
                f"{self.manifest.tbpipe}: use that release, or ask for a new copy."
            ) from error
