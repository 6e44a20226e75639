"""The tables that `tbpipe measure` and `tbpipe predict` write, and the JSON records beside them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tbpipe.batch.outputs import OutputDirectory
from tbpipe.batch.record import LesionRow, Record, get_record_path
from tbpipe.imaging.qc.flags import format_qc_flags
from tbpipe.io.tables import write_table

if TYPE_CHECKING:
    from tbpipe.imaging.measurements.lesions import Lesion

MEASUREMENTS = "measurements.csv"
LESIONS = "lesions.csv"
PREDICTIONS = "predictions.csv"
LESION_COLUMNS = (
    *("type", "side", "zone", "position_x_mm", "position_y_mm", "position_z_mm", "voxel_i", "voxel_j", "voxel_k"),
    *("volume_ml", "diameter_mm", "mean_hu", "wall_thickness_mm"),
)


def round_value(value: float, digits: int = 4) -> float | None:
    """Round as a study's results/measurements.csv does. NaN becomes None, which is an empty cell."""
    return round(float(value), digits) if math.isfinite(value) else None


def make_lesion_row(lesion: Lesion, stored_index: Sequence[int]) -> LesionRow:
    """Make a row of lesions.csv. `stored_index` is the lesion's voxel in the scan's file."""
    cells: list[str | int | float | None] = [lesion.type, lesion.side, lesion.zone]
    cells += [round_value(coordinate, 1) for coordinate in lesion.position_mm]
    cells += [*stored_index, round_value(lesion.volume_ml)]
    cells += [round_value(value, 1) for value in (lesion.diameter_mm, lesion.mean_hu, lesion.wall_thickness_mm)]
    return dict(zip(LESION_COLUMNS, cells, strict=True))


def write_measurement_tables(directory: OutputDirectory, record: Record) -> None:
    """Write measurements.json, measurements.csv and lesions.csv."""
    with directory.replace_file(get_record_path(directory.root / MEASUREMENTS)) as path:
        exclude: dict = {"model": True, "method": True, "scans": {"__all__": {"probabilities"}}}
        path.write_text(record.model_dump_json(indent=1, exclude=exclude), encoding="utf-8")
    rows = [
        {"scan": outcome.scan, **outcome.measurements, "qc_flags": format_qc_flags(outcome.qc_flags)}
        for outcome in record.scans
        if outcome.measurements
    ]
    _write_rows(directory, MEASUREMENTS, rows, list(rows[0]) if rows else ["scan", "qc_flags"])
    lesion_rows = ({"scan": outcome.scan, **row} for outcome in record.scans for row in outcome.lesions)
    _write_rows(directory, LESIONS, lesion_rows, ["scan", *LESION_COLUMNS])


def write_prediction_table(directory: OutputDirectory, record: Record, columns: Sequence[str]) -> None:
    """Write predictions.json, and predictions.csv with these probability `columns`."""
    with directory.replace_file(get_record_path(directory.root / PREDICTIONS)) as path:
        exclude = {"scans": {"__all__": {"measurements", "lesions"}}}
        path.write_text(record.model_dump_json(indent=1, exclude=exclude), encoding="utf-8")
    rows = (
        {"scan": outcome.scan} | {column: np.float32(value) for column, value in outcome.probabilities.items()}
        for outcome in record.scans
        if outcome.probabilities
    )
    _write_rows(directory, PREDICTIONS, rows, ["scan", *columns])


def _write_rows(
    directory: OutputDirectory, name: str, rows: Iterable[Mapping[str, object]], columns: Sequence[str]
) -> None:
    with directory.replace_file(directory.root / name) as path:
        write_table(path, rows, columns)
