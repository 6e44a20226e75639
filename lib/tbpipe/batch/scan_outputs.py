"""From a measured or predicted scan to its table rows, its CT report and its NIfTI files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tbpipe.batch.tables import make_lesion_row, round_value
from tbpipe.batch.tasks import ScanResult, Task
from tbpipe.imaging.nifti_writer import NiftiEncoder, compute_stored_index
from tbpipe.importers.output_layout import LUNGS_FILE, get_directory_name, get_heatmap_name, get_report_name
from tbpipe.inference.measured_scan import MeasuredScan
from tbpipe.reporting.patient import ct_report

type Heatmaps = Iterable[tuple[str, NDArray[np.uint8]]]
"""Pairs of a probability column and its map from `Prediction.compute_heatmap`."""


def build_scan_result(task: Task, measured: MeasuredScan, heatmaps: Heatmaps = ()) -> ScanResult:
    """Compute all outputs of one scan. `heatmaps` is consumed only if `task.nifti` is set."""
    scan_id = task.outcome.scan
    report_name = get_report_name(scan_id)
    files = {Path(report_name): ct_report(measured, scan_id, task.outcome.warnings).encode()}
    if task.nifti:
        volumes = _encode_volumes(task, measured, heatmaps)
        files |= {Path(get_directory_name(scan_id), name): content for name, content in volumes}
    fields = {
        "measurements": {column: round_value(value) for column, value in measured.measurements.items()},
        "lesions": tuple(
            make_lesion_row(lesion, compute_stored_index(measured.scan, lesion.voxel)) for lesion in measured.lesions
        ),
        "qc_flags": measured.qc_flags,
        "report": report_name,
        "warnings": (*measured.warnings, *task.outcome.warnings),
    }
    return ScanResult(task.outcome.model_copy(update=fields), files)


def _encode_volumes(task: Task, measured: MeasuredScan, heatmaps: Heatmaps) -> Iterator[tuple[str, bytes]]:
    encoder = NiftiEncoder(measured.scan, task.image)
    yield LUNGS_FILE, encoder.encode(measured.mask)
    for finding, region in measured.regions.items():
        yield f"{finding}.nii.gz", encoder.encode(region)
    for column, heatmap in heatmaps:
        yield get_heatmap_name(column), encoder.encode(heatmap, slope=1 / 255)
