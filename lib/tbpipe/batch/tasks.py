"""The work on one scan, as it is sent to a worker process and as it comes back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tbpipe.batch.inputs import BatchInputs
from tbpipe.batch.record import Outcome
from tbpipe.errors import InputError
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.importers.discovery import DiscoveredScan
from tbpipe.importers.output_layout import decode_name
from tbpipe.inputs import FeatureRow


@dataclass(frozen=True)
class Task:
    outcome: Outcome
    """The scan's names, and any warning or error that is known before it is read."""
    image: Path
    mask: Path | None
    metadata: Mapping[str, object] | None
    features: Mapping[str, FeatureRow]
    reading: ReadingSettings
    nifti: bool


@dataclass(frozen=True)
class ScanResult:
    outcome: Outcome
    files: Mapping[Path, bytes] = field(default_factory=dict)
    """The content of each output, by its path relative to the output directory."""


def make_tasks(inputs: BatchInputs, reading: ReadingSettings, nifti: bool) -> list[Task]:
    return [
        Task(
            _make_outcome(inputs, scan),
            scan.image,
            inputs.masks.get(scan),
            inputs.metadata.get(scan),
            inputs.features.get(scan, {}),
            reading,
            nifti,
        )
        for scan in inputs.scans
    ]


def make_failure(task: Task, error: Exception) -> ScanResult:
    """Make the result of a scan that raised `error`. It may be any exception, such as MemoryError."""
    message = str(error) if isinstance(error, InputError) else f"{task.image}: {type(error).__name__}: {error}"
    return ScanResult(task.outcome.mark_failed(decode_name(message)))


def _make_outcome(inputs: BatchInputs, scan: DiscoveredScan) -> Outcome:
    error = inputs.errors.get(scan)
    return Outcome(
        scan=decode_name(scan.scan),
        image=decode_name(scan.image),
        series=scan.selected_series.uid if scan.selected_series else None,
        names={kind: tuple(map(decode_name, names)) for kind, names in scan.names.items()},
        date=scan.date,
        patient=decode_name(scan.patient),
        warnings=() if error else tuple(map(decode_name, _list_warnings(inputs, scan))),
        error=error and decode_name(error),
    )


def _list_warnings(inputs: BatchInputs, scan: DiscoveredScan) -> Iterator[str]:
    if inputs.masks and scan not in inputs.masks:
        yield "No mask is named after this scan, so its lungs were segmented."
    if (series := scan.selected_series) and len(scan.visit) > 1:
        yield (
            f"Of this visit's {len(scan.visit)} DICOM series, '{series.description or series.uid}' "
            f"with {series.slices} slices was read. For another, give its directory alone."
        )
