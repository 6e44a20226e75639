"""Scans as a job's parameters describe them, and the files that the rule `lungs` writes for each."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from isal import igzip

from tbpipe.errors import InputError
from tbpipe.imaging.reading import read_scan
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.settings import Settings

MASK_SUFFIX = ".npy.gz"


class ScanSource(Settings):
    scan: str
    key: str
    """The stem of the scan's files."""
    image: Path
    series: str | None
    reading: ReadingSettings
    mask: Path | None


def save_mask(directory: Path, source: ScanSource, mask: Mask) -> None:
    with igzip.open(directory / f"{source.key}{MASK_SUFFIX}", "wb", compresslevel=1) as file:
        np.save(file, np.asfortranarray(mask))


def load_lungs(source: ScanSource, directories: Sequence[Path]) -> tuple[Scan, Mask]:
    """Read a scan, and its mask from one of the `directories` of the rule `lungs`."""
    path = next(filter(Path.exists, (directory / f"{source.key}{MASK_SUFFIX}" for directory in directories)))
    with igzip.open(path) as file:
        return read_scan(source.image, source.reading, source.series), np.load(file)


def process_scans(sources: Iterable[ScanSource], process_scan: Callable[[ScanSource], None]) -> None:
    """Call `process_scan` for every source, and raise one `InputError` that lists all invalid scans."""
    errors = []
    for source in sources:
        try:
            process_scan(source)
        except InputError as error:
            errors.append(f"Scan '{source.scan}': {error}")
        except Exception as error:
            error.add_note(f"(scan '{source.scan}')")
            raise
    if errors:
        count = "1 scan" if len(errors) == 1 else f"{len(errors)} scans"
        raise InputError("\n".join([f"{count} cannot be used.", *errors]))
