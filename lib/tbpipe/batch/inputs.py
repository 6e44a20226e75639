"""Finding the scans that a user names, each with its mask and its metadata."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tbpipe.errors import InputError
from tbpipe.importers.discovery import (
    DIRECTORY,
    FILE,
    DiscoveredScan,
    NoScansError,
    deduplicate_names,
    find_masks,
    find_scans,
    make_file_scans,
)
from tbpipe.importers.join import Join, join_rows
from tbpipe.importers.output_layout import LUNGS_FILE, is_output_directory, is_output_file
from tbpipe.inputs import FeatureRow
from tbpipe.io.tables import Table, normalize_column_name, raise_errors, read_table
from tbpipe.study.ids import format_names
from tbpipe.study.sample import MetadataValue
from tbpipe.study.values import read_metadata

if TYPE_CHECKING:
    from tbpipe.inference.manifest import Manifest

log = logging.getLogger(__name__)


@dataclass
class BatchInputs:
    scans: list[DiscoveredScan] = field(default_factory=list)
    errors: dict[DiscoveredScan, str] = field(default_factory=dict)
    """Of the scans that are known to be unreadable before they are opened."""
    masks: dict[DiscoveredScan, Path] = field(default_factory=dict)
    metadata: dict[DiscoveredScan, dict[str, MetadataValue]] = field(default_factory=dict)
    features: dict[DiscoveredScan, dict[str, FeatureRow]] = field(default_factory=dict)
    """By the name of each feature table."""
    notes: list[str] = field(default_factory=list)
    """What was ignored."""


def find_batch_inputs(scan_paths: str | Path | Sequence[str | Path], mask_path: str | Path | None) -> BatchInputs:
    """Each path is a scan or a directory of scans. A path that is neither becomes a scan with an error."""
    masks = Path(mask_path) if mask_path else None
    arguments = [scan_paths] if isinstance(scan_paths, str | Path) else scan_paths
    # Not resolved: the name of a link is the one that the user gave the scan.
    paths = list(dict.fromkeys(Path(os.path.abspath(path)) for path in arguments))  # noqa: PTH100
    # A shell pattern such as scans/* may match the outputs of an earlier run.
    paths = [path for path in paths if not is_output_file(path)]
    files = [path for path in paths if not path.is_dir()]
    by_file = dict(zip(files, make_file_scans(files), strict=True))
    discovered: dict[tuple[Path, str | None], tuple[DiscoveredScan, str | None]] = {}
    inputs = BatchInputs()
    for path in paths:
        try:
            scans = [by_file[path]] if path in by_file else _find_in_directory(path, masks, inputs.notes)
        except InputError as error:
            if not (isinstance(error, NoScansError) and _contains_outputs(path)):
                discovered[path, None] = DiscoveredScan(path.name, path, {FILE: [path.name]}), str(error)
            continue
        for scan in scans:
            message = scan.exclusion_reason and f"{scan.image}: {scan.exclusion_reason}."
            discovered.setdefault((scan.image, scan.visit[0][0].uid if scan.visit else None), (scan, message))
    for (scan, message), name in zip(
        discovered.values(), deduplicate_names([scan.scan for scan, _ in discovered.values()]), strict=True
    ):
        inputs.scans.append(replace(scan, scan=name))
        inputs.errors |= {inputs.scans[-1]: message} if message else {}
    if not inputs.scans:
        raise InputError("No scan was given, only outputs of tbpipe or nothing. Give the CT files or their directory.")
    if masks and not masks.is_file():
        inputs.masks = find_masks(masks, inputs.scans)[0]
    elif masks and len(inputs.scans) == 1:
        inputs.masks = {inputs.scans[0]: masks}
    elif masks:
        raise InputError(f"{masks} is one mask, but there are {len(inputs.scans)} scans. Give --masks a directory.")
    return inputs


def log_notes(inputs: BatchInputs) -> None:
    for note in inputs.notes:
        log.warning("%s", note)


def add_metadata(
    inputs: BatchInputs,
    path: Path,
    manifest: Manifest,
    columns: Sequence[str],
    id_column: str | None,
    date_column: str | None,
) -> None:
    """Read these of the model's metadata columns. One that the table lacks is missing for every scan."""
    kinds = {column: manifest.metadata[column] for column in columns}
    table = read_table(path, filter(None, (id_column, date_column)), [*kinds, "scan"])
    if not set(kinds) & set(table.columns):
        raise InputError(
            f"{path} has none of the model's metadata columns, {format_names(list(kinds), 20)}. Rename its own."
        )
    if absent := [column for column in kinds if column not in table.columns]:
        inputs.notes.append(f"{path} has no column {format_names(absent, 20)}.")
    rows = join_table(table, inputs.scans, manifest, id_column, date_column).rows
    values, errors = read_metadata(table, list(rows.values()), kinds)
    raise_errors(errors)
    inputs.metadata = dict(zip(rows, values, strict=True))
    if unmatched := [scan.scan for scan in inputs.scans if scan not in rows and scan not in inputs.errors]:
        inputs.notes.append(f"{path} has no row for {format_names(unmatched)}.")


def join_table(
    table: Table, scans: Sequence[DiscoveredScan], manifest: Manifest, id_column: str | None, date_column: str | None
) -> Join:
    """Match rows to scans as `tbpipe init` does. An age or a grade is never taken for the id of a numbered scan."""
    labels = (target.column for target in manifest.targets.values())
    described = set(map(normalize_column_name, (*manifest.metadata, *manifest.targets, *labels, "fold")))
    columns = (
        [id_column]
        if id_column
        else [column for column in table.columns if normalize_column_name(column) not in described]
    )
    return join_rows(table, scans, columns, date_column)


def _contains_outputs(directory: Path) -> bool:
    return is_output_directory(directory) or (
        is_output_file(directory / LUNGS_FILE) and any(directory.glob("*.nii.gz"))
    )


def _find_in_directory(directory: Path, masks: Path | None, notes: list[str]) -> list[DiscoveredScan]:
    scans, like_masks = find_scans(directory, masks)
    if like_masks and not masks:
        notes.append(
            f"{len(like_masks)} files in {directory} are named like masks, such as {like_masks[0].name}, "
            "and were ignored. To use them, give --masks."
        )
    if len(scans) == 1 and scans[0].visit:
        names = [directory.name, *scans[0].names[DIRECTORY]]
        return [replace(scans[0], scan=directory.name, names={**scans[0].names, FILE: names, DIRECTORY: names})]
    # A DICOM visit with a directory of its own takes that name, as it does when the directory itself is given.
    tops = ["".join(scan.image.relative_to(directory).parts[:1]) for scan in scans]
    counts = Counter(tops)
    return [
        replace(scan, scan=top) if scan.visit and top and counts[top] == 1 else scan
        for scan, top in zip(scans, tops, strict=True)
    ]
