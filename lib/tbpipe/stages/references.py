"""Extract the reference slices of the `similar` filter."""

from pathlib import Path

from tbpipe.stages.scans import ScanSource, load_lungs
from tbpipe.views.references import ReferenceSlices


def run(references: ReferenceSlices, sources: list[ScanSource], lungs: list[Path], output: Path) -> None:
    references.save(output, (load_lungs(source, lungs) for source in sources))
