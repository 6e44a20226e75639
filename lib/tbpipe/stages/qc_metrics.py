"""Reading the QC metrics that the rule `lungs` wrote."""

from collections.abc import Sequence
from pathlib import Path

from tbpipe.imaging.scan_metrics import ScanMetrics
from tbpipe.stages.storage import METRICS_SUFFIX, find_scan_files


def load_scan_metrics(lung_directories: Sequence[Path], keys: Sequence[str]) -> list[ScanMetrics]:
    paths = find_scan_files(lung_directories, keys, [METRICS_SUFFIX])
    return [ScanMetrics.model_validate_json(path.read_bytes()) for path in paths]
