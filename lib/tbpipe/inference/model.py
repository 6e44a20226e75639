"""Opening a saved model and applying it."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from tbpipe.errors import InputError
from tbpipe.imaging.lungs import read_lungs
from tbpipe.imaging.masks import read_mask
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan
from tbpipe.imaging.segmentation import segment_lungs
from tbpipe.inference.directory import ModelDirectory
from tbpipe.inference.loader import MethodLoader
from tbpipe.inference.prediction import Prediction
from tbpipe.inputs import FeatureRow
from tbpipe.io.tables import normalize_column_name
from tbpipe.plugins import add_import_directory
from tbpipe.settings import describe_unknown
from tbpipe.study.values import parse_metadata

HEADER_CORRECTIONS = {"orientation": "null", "hu_offset": "0"}
"""Settings that correct one cohort's files and would corrupt another's, each with the value that disables it."""


def load_model(directory: str | Path, modules: Collection[str] = ()) -> Model:
    """Open a saved model, after checking its format and checksums.

    Parameters
    ----------
    directory : path
        A study's ``results/model``, or a copy of it.
    modules : list of str
        The Python modules that the model may import, from the import path or the working directory. Only a user's
        method that could not be exported needs one. Otherwise loading runs no code.
    """
    return Model(ModelDirectory(Path(directory)), [modules] if isinstance(modules, str) else modules)


class Model:
    """A saved model, from `load_model`.

    Attributes
    ----------
    methods : list of str
        The names of its methods.
    digest : str
        A short hash of its files.
    """

    def __init__(self, directory: ModelDirectory, modules: Collection[str] = ()) -> None:
        self.directory = directory.root
        self.manifest = directory.read_manifest()
        self.modules = tuple(modules)
        if modules:
            add_import_directory(Path())
        self._loader = MethodLoader(directory, self.manifest, self.modules)
        self.digest = self._loader.digest
        self.methods = list(self.manifest.methods)

    def select_method(self, method: str | None = None) -> str:
        """Return `method` if the model has it. The default is the ensemble, or without one the best method."""
        if method is not None and method not in self.methods:
            raise InputError(f"{self.directory}: {describe_unknown('method', method, self.methods)}")
        return method or self.manifest.default_method

    def list_metadata_columns(self, method: str | None = None) -> list[str]:
        """Return the metadata columns that a method reads."""
        return self._loader.list_metadata_columns(self.select_method(method))

    def list_feature_tables(self, method: str | None = None) -> dict[str, list[str]]:
        """Return the feature tables that a method reads, each with its required columns."""
        return self._loader.list_feature_tables(self.select_method(method))

    def predict(
        self,
        scan: Scan | str | Path,
        mask: Mask | str | Path | None = None,
        metadata: Mapping[str, object] | None = None,
        method: str | None = None,
        reading: Mapping[str, object] | None = None,
        series: str | None = None,
        features: Mapping[str, FeatureRow] | None = None,
    ) -> Prediction:
        """Predict one scan.

        Parameters
        ----------
        scan : path or Scan
        mask : path or ndarray, optional
            The lung mask. Without one, the lungs are segmented.
        metadata : dict, optional
            By column. Other keys are ignored, so a table's whole row can be given.
        method : str, optional
            One of `methods`. The default is the ensemble.
        reading : dict, optional
            Settings as under ``reading`` in a config.
        series : str, optional
            The SeriesInstanceUID, for a directory with several DICOM series.
        features : dict, optional
            For each feature table that the method reads, the scan's values by column.

        Returns
        -------
        Prediction
        """
        method = self.select_method(method)
        metadata_values = self._parse_metadata({} if metadata is None else metadata)
        mask_supplied = mask is not None
        if isinstance(scan, Scan):
            lungs = segment_lungs(scan) if mask is None else self._resolve_mask(scan, mask, reading)
        elif isinstance(mask, np.ndarray):
            raise TypeError("a mask as an array needs the scan as `read_scan` returns it, not its path")
        else:
            mask_path = None if mask is None else Path(mask)
            scan, lungs = read_lungs(scan, mask_path, self.resolve_reading(reading), series)
        return Prediction(self._loader, method, scan, lungs, mask_supplied, metadata_values, features or {})

    def resolve_reading(self, overrides: Mapping[str, object] | None = None) -> ReadingSettings:
        """Return the study's `reading` settings with `overrides`, which must settle any header correction."""
        study_values = self.manifest.reading.model_dump()
        defaults = ReadingSettings().model_dump()
        overrides = overrides or {}
        for key, neutral_value in HEADER_CORRECTIONS.items():
            if (value := study_values[key]) != defaults[key] and key not in overrides:
                raise InputError(
                    f"{self.directory}: the study corrected its own files with reading.{key} = {value}. Say whether "
                    f"these scans need that too: --reading {key}={value} if so, or --reading {key}={neutral_value} "
                    "if they are right as they are."
                )
        return ReadingSettings.parse(study_values | dict(overrides), "--reading")

    def _resolve_mask(self, scan: Scan, mask: Mask | str | Path, reading: Mapping[str, object] | None) -> Mask:
        if not isinstance(mask, np.ndarray):
            return read_mask(mask, scan, self.manifest.reading if reading is None else self.resolve_reading(reading))
        if mask.shape != scan.hu.shape or mask.dtype == bool or not mask.any() or mask.max() > max(RIGHT, LEFT):
            raise InputError(
                f"The mask must have the scan's shape {scan.hu.shape}, with {RIGHT} in the right lung and {LEFT} in "
                "the left. Take it from `read_mask` or `segment_lungs`."
            )
        return mask.astype(np.uint8, copy=False)

    def _parse_metadata(self, metadata: Mapping[str, object]) -> FeatureRow:
        """Return a value for each of the model's columns, spelled as in training."""
        by_column = {normalize_column_name(str(name)): value for name, value in metadata.items()}
        values = {}
        for column, kind in self.manifest.metadata.items():
            value = by_column.get(normalize_column_name(column))
            try:
                values[column] = None if pd.isna(value) else parse_metadata(str(value), kind)
            except ValueError as error:
                raise InputError(f"metadata '{column}': {error}") from None
        return values
