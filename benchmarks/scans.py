"""Scans at clinical resolution, for benchmarks."""

from pathlib import Path

import nibabel
import numpy as np

import tbpipe
from tbpipe.datasets.demo import generate_patient
from tbpipe.datasets.phantom import render_chest
from tbpipe.imaging.resize import resize_array
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan


def create_resampled_scan(scan_path: Path | None, shape: tuple[int, int, int]) -> tuple[Scan, Mask]:
    """Return the CT at `scan_path`, or a phantom if it is None, resampled to `shape`, and its lung mask."""
    if scan_path:
        scan = tbpipe.read_scan(scan_path)
        mask = tbpipe.segment_lungs(scan)
    else:
        scan, mask = render_chest(generate_patient(0).chest, spacing_mm=(1.5, 1.5, 3))
    # Noise makes the file as slow to decompress as a real scan.
    hu = resize_array(scan.hu, shape) + 10 * np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    lungs = np.zeros(shape, np.uint8)
    for side in (RIGHT, LEFT):
        lungs[resize_array(mask == side, shape) > 0.5] = side
    return Scan(hu, scan.affine @ np.diag([*np.divide(scan.hu.shape, shape), 1])), lungs


def write_nifti(scan: Scan, mask: Mask, directory: Path) -> tuple[Path, Path]:
    paths = directory / "scan.nii.gz", directory / "mask.nii.gz"
    for path, voxels in zip(paths, (scan.hu.astype(np.int16), mask), strict=True):
        nibabel.save(nibabel.Nifti1Image(voxels, scan.affine), path)
    return paths
