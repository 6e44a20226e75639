"""The `similar` filter's comparison of a scan's slices with ten references."""

from collections.abc import Iterator

import numpy as np
from skimage.metrics import structural_similarity

from benchmarks.peers.timing import Row, Setup, time_interleaved
from benchmarks.scans import create_resampled_scan
from tbpipe.imaging.resize import apply_window
from tbpipe.imaging.slabs import get_slice_view
from tbpipe.views.references import COMPARISON_WINDOW_HU
from tbpipe.views.similarity import compute_ssim_matrix


def run_comparison(setup: Setup) -> Iterator[Row]:
    scan, _ = create_resampled_scan(setup.scan_path, (512, 512, 30))
    images = np.ascontiguousarray(apply_window(get_slice_view(scan.hu, "axial"), COMPARISON_WINDOW_HU))
    slices = images[10:]
    references = images[:10]
    ours, peer = time_interleaved(
        lambda: compute_ssim_matrix(slices, references),
        lambda: np.array([[structural_similarity(a, b, data_range=1) for b in references] for a in slices]),
        round_count=3,
    )
    difference = np.abs(ours.result - peer.result).max()
    pair_count = ours.result.size
    times = peer.seconds / pair_count, ours.seconds / pair_count
    yield Row("SSIM at 512², per pair", "scikit-image", *times, f"within {difference:.0e}", difference < 1e-4)
