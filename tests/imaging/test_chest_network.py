from pathlib import Path

import numpy as np
import pytest

from tbpipe.datasets.phantom import Chest, render_chest
from tbpipe.imaging import chest_network
from tbpipe.imaging.chest_network import TissueMap, classify_tissues
from tbpipe.imaging.scan import LEFT, Scan


def test_onnx_file_is_small_and_contains_no_source_paths():
    content = Path(chest_network.__file__).with_suffix(".onnx").read_bytes()
    assert len(content) < 5e6
    assert b"network.py" not in content


def test_a_scan_that_is_edited_in_place_is_classified_again():
    scan, mask = render_chest(Chest(), (4, 4, 8))
    assert (classify_tissues(scan).probabilities["opacity"] > 0.5).mean() < 0.001
    scan.hu[mask == LEFT] += 400
    assert (classify_tissues(scan).probabilities["opacity"] > 0.5).mean() > 0.03


def test_chunked_inference_matches_unchunked_inference(monkeypatch):
    scan, _ = render_chest(Chest(), (4, 4, 4))
    expected = classify_tissues(scan).probabilities["lung"] > 0.5
    monkeypatch.setattr(chest_network, "CHUNK_SLICE_COUNT", 24)
    chunked = classify_tissues(Scan(scan.hu + 0.01, scan.affine)).probabilities["lung"] > 0.5
    assert np.count_nonzero(chunked != expected) < 0.01 * np.count_nonzero(expected)


def test_resampling_keeps_positions_and_is_zero_outside_the_map():
    # Each coarse voxel covers two scan voxels, and holds the scan index of its center along x.
    values = np.broadcast_to(np.float32([10.5, 12.5, 14.5, 16.5])[:, None, None], (4, 2, 2))
    tissues = TissueMap(values, {"lung": values}, np.ones(3), (slice(10, 18), slice(0, 4), slice(0, 4)), -850)
    resampled = tissues.resample("lung", (slice(8, 17), slice(0, 4), slice(2, 6)), (9, 4, 4))
    assert resampled[:, 0, 0] == pytest.approx([0, 0, 10.5, 11, 12, 13, 14, 15, 16])
    assert not resampled[..., 2:].any()
