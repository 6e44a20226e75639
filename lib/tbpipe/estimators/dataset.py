"""A list of scans whose views and features are computed on demand and kept in memory."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tbpipe.errors import InputError
from tbpipe.features.tables import FeatureTable, Metadata
from tbpipe.imaging.lungs import read_lungs
from tbpipe.imaging.reading import DEFAULT_READING, read_scan
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.inputs import ArtifactStore, Case, FeatureRow, ScanInput
from tbpipe.methods.data import collate_values


class ScanDataset:
    """Scans for `ScanClassifier`. Each view is computed once, however many methods and fits read it.

    Parameters
    ----------
    scans : sequence of paths
        In any format that `read_scan` reads.
    masks : sequence of paths, optional
        Each scan's lung mask. A scan without one, or with None, is segmented.
    patients : sequence, optional
        Each scan's patient. A patient's scans stay in one fold. By default every scan is another patient.
    metadata : DataFrame, optional
        One row per scan, in the order of `scans`. Numeric columns are numbers, and the others categories.
    feature_tables : dict of DataFrame, optional
        By name, each with one row per scan.
    reading : ReadingSettings, optional
    """

    def __init__(
        self,
        scans: Iterable[str | Path],
        masks: Iterable[str | Path | None] | None = None,
        patients: Iterable[object] | None = None,
        metadata: pd.DataFrame | None = None,
        feature_tables: Mapping[str, pd.DataFrame] | None = None,
        reading: ReadingSettings = DEFAULT_READING,
    ) -> None:
        if isinstance(scans, str | Path):
            raise InputError(f"`scans` must be a list of paths. For one scan, pass [{str(scans)!r}].")
        self.paths = [Path(scan) for scan in scans]
        mask_paths = [None] * len(self) if masks is None else [None if pd.isna(m) else Path(m) for m in masks]  # type: ignore[arg-type]
        self.patients = [str(patient) for patient in (range(len(self)) if patients is None else patients)]
        tables: dict[ScanInput, pd.DataFrame] = {FeatureTable(name=n): t for n, t in (feature_tables or {}).items()}
        if metadata is not None:
            tables[Metadata()] = metadata
        rows = {table_input: _convert_to_rows(table) for table_input, table in tables.items()}
        named_rows = {getattr(table_input, "name", "metadata"): values for table_input, values in rows.items()}
        for name, values in {"masks": mask_paths, "patients": self.patients, **named_rows}.items():
            if len(values) != len(self):
                raise InputError(f"`{name}` has {len(values)} entries, but there are {len(self)} scans.")
        self.cases = [
            Case(
                _LungReader(self.paths[index], mask_paths[index], reading),
                self.patients[index],
                {table_input: partial(dict, values[index]) for table_input, values in rows.items()},
            )
            for index in range(len(self))
        ]

    def __len__(self) -> int:
        return len(self.paths)

    def compute_values(self, inputs: Mapping[str, ScanInput], artifacts: ArtifactStore) -> dict[str, Any]:
        """Return each of `inputs` for all scans, as `InputData` holds it. Only one scan is in memory at a time."""
        for case in self.cases:
            for scan_input in inputs.values():
                case.get_value(scan_input, artifacts)
            case.release_lungs()
        return {
            name: collate_values([partial(case.get_value, scan_input, artifacts) for case in self.cases])
            for name, scan_input in inputs.items()
        }


class _LungReader:
    """Reads a scan on each call, but finds its lungs only once."""

    def __init__(self, image_path: Path, mask_path: Path | None, reading: ReadingSettings) -> None:
        self._image_path = image_path
        self._mask_path = mask_path
        self._reading = reading
        self._compressed_mask = b""

    def __call__(self) -> tuple[Scan, Mask]:
        if self._compressed_mask:
            scan = read_scan(self._image_path, self._reading)
            mask = np.frombuffer(zlib.decompress(self._compressed_mask), np.uint8).reshape(scan.hu.shape, order="F")
            return scan, mask.copy(order="F")
        scan, mask = read_lungs(self._image_path, self._mask_path, self._reading)
        self._compressed_mask = zlib.compress(mask.tobytes(order="F"), level=1)
        return scan, np.asfortranarray(mask)


def _convert_to_rows(table: pd.DataFrame) -> Sequence[FeatureRow]:
    numeric = set(table.select_dtypes(["number", "bool"]))
    return [
        {str(c): None if pd.isna(v) else float(v) if c in numeric else str(v) for c, v in row.items()}
        for row in table.to_dict("records")
    ]
