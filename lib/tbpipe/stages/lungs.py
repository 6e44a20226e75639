"""Read a shard of scans, find their lungs, and write each one's mask, QC metrics and preview."""

from pathlib import Path

from PIL import Image

from tbpipe.imaging.lungs import read_lungs
from tbpipe.imaging.preview import render_preview
from tbpipe.imaging.scan_metrics import compute_scan_metrics
from tbpipe.io.files import create_directory_atomically, write_text
from tbpipe.stages.scans import ScanSource, process_scans, save_mask
from tbpipe.stages.storage import METRICS_SUFFIX, PREVIEW_SUFFIX


def run(sources: list[ScanSource], output: Path) -> None:
    with create_directory_atomically(output) as directory:

        def process_scan(source: ScanSource) -> None:
            scan, mask = read_lungs(source.image, source.mask, source.reading, source.series)
            save_mask(directory, source, mask)
            write_text(directory / f"{source.key}{METRICS_SUFFIX}", compute_scan_metrics(scan, mask).model_dump_json())
            Image.fromarray(render_preview(scan, mask)).save(directory / f"{source.key}{PREVIEW_SUFFIX}", quality=85)

        process_scans(sources, process_scan)
