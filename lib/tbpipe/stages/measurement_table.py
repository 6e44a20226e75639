"""Write all scans' measurements and QC flags as one table, for users' own statistics."""

from pathlib import Path

from tbpipe.imaging.qc.flags import format_qc_flags
from tbpipe.io.tables import write_table
from tbpipe.stages.qc_metrics import load_scan_metrics
from tbpipe.stages.storage import list_value_loaders


def run(
    scans: list[dict[str, str]], keys: list[str], measurements: list[Path], lungs: list[Path], output: Path
) -> None:
    rows = []
    loaders = list_value_loaders(measurements, keys)
    for scan, load_measurements, metrics in zip(scans, loaders, load_scan_metrics(lungs, keys), strict=True):
        values = {name: round(value, 4) for name, value in load_measurements().items()}
        rows.append(scan | values | {"qc_flags": format_qc_flags(metrics.qc_flags)})
    write_table(output, rows)
