"""Time the library's functions on one thread, for a small and a large scan in each format.

python -m benchmarks.functions [--scan CT]
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tbpipe.allocation import limit_threads

SHAPES = ((256, 256, 80), (512, 512, 128))


def create_benchmarks(
    scan_path: Path | None, shape: tuple[int, int, int], directory: Path
) -> dict[str, Callable[[], object]]:
    import tbpipe
    from benchmarks.scans import create_resampled_scan, write_nifti
    from tests.imaging.chests import reorient_volume, save_volume
    from tests.imaging.dicom_writer import write_series

    image_path, mask_path = write_nifti(*create_resampled_scan(scan_path, shape), directory)
    scan = tbpipe.read_scan(image_path)
    mask = tbpipe.read_mask(mask_path, scan)
    stored = reorient_volume(scan.hu, scan.affine, "LPS")
    write_series(directory / "dicom", *stored)
    paths = {
        ".nii.gz": image_path,
        ".nii": save_volume(directory / "scan.nii", *stored),
        "compressed .nrrd": save_volume(directory / "scan.nrrd", *stored, compress=True),
        "compressed .mha": save_volume(directory / "scan.mha", *stored, compress=True),
        "DICOM": directory / "dicom",
    }
    return {f"`read_scan`, {name}": partial(tbpipe.read_scan, path) for name, path in paths.items()} | {
        "`read_mask`": partial(tbpipe.read_mask, mask_path, scan),
        "`segment_lungs`": partial(tbpipe.segment_lungs, scan),
        "`lung_crops`": partial(tbpipe.lung_crops, scan, mask),
        "`measure_lungs`": partial(tbpipe.measure_lungs, scan, mask),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scan", type=Path, help="a chest CT to use instead of a phantom")
    scan_path = parser.parse_args().scan
    limit_threads(1)

    from benchmarks.peers.timing import time_interleaved

    with tempfile.TemporaryDirectory() as small_directory, tempfile.TemporaryDirectory() as large_directory:
        columns = [
            create_benchmarks(scan_path, shape, Path(directory))
            for shape, directory in zip(SHAPES, (small_directory, large_directory), strict=True)
        ]
        print("| function |", " | ".join(" x ".join(map(str, shape)) for shape in SHAPES), "|\n|---|---|---|")
        for name in columns[0]:
            timings = time_interleaved(*(column[name] for column in columns), round_count=3)
            print(f"| {name} |", " | ".join(f"{timing.seconds:.2f} s" for timing in timings), "|")


if __name__ == "__main__":
    main()
