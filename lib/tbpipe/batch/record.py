"""The record of a run: the outcome of each scan, and the model and method behind any predictions."""

from pathlib import Path
from typing import Self

from pydantic import ValidationError

from tbpipe.errors import InputError
from tbpipe.imaging.qc.flags import QcFlag
from tbpipe.importers.discovery import DiscoveredScan
from tbpipe.settings import Settings

type LesionRow = dict[str, str | int | float | None]


class Outcome(Settings):
    """The result for one scan.

    Attributes
    ----------
    scan, image, series : str
        The scan's id, its file or directory, and for DICOM the series' UID.
    probabilities : dict or None
        By probability column. None without a model.
    measurements : dict or None
        By column of ``measurements.csv``, with None for an empty cell. None if the scan failed.
    lesions : tuple of dict
        The scan's rows of ``lesions.csv``, without the column ``scan``.
    qc_flags : tuple of QcFlag
    report : str or None
        The file name of the CT report.
    warnings : tuple of str
    error : str or None
        Why the scan failed.
    names, date, patient
        Every way in which a label table may refer to the scan.
    """

    scan: str
    image: str
    series: str | None = None
    probabilities: dict[str, float] | None = None
    measurements: dict[str, float | None] | None = None
    lesions: tuple[LesionRow, ...] = ()
    qc_flags: tuple[QcFlag, ...] = ()
    report: str | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    names: dict[str, tuple[str, ...]]
    date: str = ""
    patient: str = ""

    def to_found_scan(self) -> DiscoveredScan:
        """Convert to a `DiscoveredScan`, for matching against the rows of a table."""
        return DiscoveredScan(self.scan, Path(self.image), self.names, self.date, self.patient)

    def mark_failed(self, error: str) -> Outcome:
        """Return a copy with this `error` and without results."""
        identity = self.model_dump(include={"scan", "image", "series", "names", "date", "patient"})
        return Outcome(**identity, error=error)


class Record(Settings):
    """The return value of `measure_scans` and `predict_scans`.

    Attributes
    ----------
    tbpipe : str or None
        The version that made it.
    model, method : str or None
        The model's digest and the method's name. None for `measure_scans`.
    scans : tuple of Outcome
    """

    tbpipe: str | None = None
    model: str | None = None
    method: str | None = None
    scans: tuple[Outcome, ...]

    @property
    def failures(self) -> list[Outcome]:
        """The scans that have an error."""
        return [outcome for outcome in self.scans if outcome.error]

    @property
    def flagged(self) -> list[Outcome]:
        """The scans that have a QC flag."""
        return [outcome for outcome in self.scans if outcome.qc_flags]

    @classmethod
    def read_for_table(cls, table_path: Path) -> Self | None:
        """Read the JSON file beside a table, or return None if there is none."""
        path = get_record_path(table_path)
        try:
            return cls.model_validate_json(path.read_bytes()) if path.is_file() else None
        except ValidationError:
            raise InputError(f"{path} is not a valid tbpipe record. Move it away.") from None


def get_record_path(table_path: Path) -> Path:
    return table_path.with_suffix(".json")
