"""Compute one `View` or `FeatureExtractor` for a shard of scans."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from tbpipe.errors import InputError
from tbpipe.inputs import ArtifactStore, Case, ScanInput
from tbpipe.io.files import create_directory_atomically
from tbpipe.plugins import Polymorphic
from tbpipe.stages.scans import ScanSource, load_lungs, process_scans
from tbpipe.stages.storage import save_value


def run(
    scan_input: Polymorphic[ScanInput],
    sources: list[ScanSource],
    lungs: list[Path],
    output: Path,
    references: Path | None = None,
) -> None:
    artifacts = ArtifactStore({"references": references} if references else {})
    layouts: list[object] = []
    with create_directory_atomically(output) as directory:

        def process_scan(source: ScanSource) -> None:
            case = Case(partial(load_lungs, source, lungs))
            value = case.get_value(scan_input, artifacts)
            layout = sorted(value) if isinstance(value, Mapping) else np.shape(value)
            layouts.append(layout)
            if layout != layouts[0]:
                raise InputError(
                    f"{type(scan_input).__name__} must return the same shape or names for every scan, "
                    f"but it returned {layout} after {layouts[0]}."
                )
            save_value(directory, source.key, value)

        process_scans(sources, process_scan)
