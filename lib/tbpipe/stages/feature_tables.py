"""Store the rows of a user's feature table, or of the metadata, for the training or the test scans."""

from pathlib import Path

from tbpipe.inputs import FeatureRow
from tbpipe.io.files import create_directory_atomically
from tbpipe.stages.storage import save_value
from tbpipe.study.targets import Target


def run(
    keys: dict[str, str], rows: list[FeatureRow], targets: dict[str, Target], table: Path | None, output: Path
) -> None:
    """`keys` is by scan id. The `rows` are given for metadata, which has no `table`."""
    if table:
        from tbpipe.features.table_reader import read_feature_table

        rows = read_feature_table(table, list(keys), targets)
    with create_directory_atomically(output) as directory:
        for key, row in zip(keys.values(), rows, strict=True):
            save_value(directory, key, row)
