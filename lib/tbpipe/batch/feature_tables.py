"""Matching the rows of `--features` tables to the scans that are predicted."""

from collections.abc import Mapping
from pathlib import Path

from tbpipe.batch.inputs import BatchInputs
from tbpipe.errors import InputError
from tbpipe.features.table_reader import ID_COLUMN, parse_feature_rows
from tbpipe.importers.join import join_rows
from tbpipe.io.tables import read_table


def add_feature_tables(
    inputs: BatchInputs, paths: Mapping[str, str | Path], required: Mapping[str, list[str]], method: str
) -> None:
    """Read each table in `required`, which has its columns. A scan without a row gets an error."""
    if missing := [name for name in required if name not in paths]:
        raise InputError(
            f"The method '{method}' reads the feature table '{missing[0]}'. Pass --features {missing[0]}=TABLE with "
            "a row for each scan, or select another --method."
        )
    for name in paths.keys() - required.keys():
        inputs.notes.append(f"The method '{method}' reads no feature table '{name}', so {paths[name]} was not used.")
    for name, columns in required.items():
        table = read_table(Path(paths[name]), [ID_COLUMN, *columns])
        rows = join_rows(table, inputs.scans, [ID_COLUMN], None).rows
        values = parse_feature_rows(table, list(rows.values()), columns)
        for scan, row in zip(rows, values, strict=True):
            inputs.features.setdefault(scan, {})[name] = row
        for scan in inputs.scans:
            if scan not in rows:
                inputs.errors.setdefault(scan, f"{table.path} has no row for '{scan.scan}'. Add one.")
