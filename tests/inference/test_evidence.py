"""The way back from a network's patches and slices to the scan."""

import numpy as np
import pytest

from tbpipe.datasets.phantom import Chest, Lesion, render_chest
from tbpipe.imaging.scan import RIGHT
from tbpipe.imaging.slabs import Channel
from tbpipe.inference.heatmaps import Attention, find_key_slices
from tbpipe.methods.lungnet import LungNetMethod
from tbpipe.views.tiles import TileView


def render_lesion(side, offset_mm):
    scan, mask = render_chest(Chest(lesions=(Lesion(side, offset_mm, (7, 7, 7), hu=3000),)), spacing_mm=(2.5, 3.5, 4))
    return scan, mask, np.argwhere(scan.hu > 2000).mean(0)


@pytest.mark.parametrize(("side", "offset_mm"), [("right", (24, -20, -10)), ("left", (-10, 14, 50))])
def test_the_patch_that_shows_a_lesion_maps_back_onto_it(side, offset_mm):
    scan, mask, center = render_lesion(side, offset_mm)
    view = TileView(count=10, shape=(96, 64), channels=(Channel(window_hu=(1500, 3000), slab="max"),) * 3)
    # A network that attends to brightness, on patches of 4 by 4 pixels.
    weights = view.compute(scan, mask)[:, 0].reshape(2, 10, 24, 4, 16, 4).mean((3, 5))
    slices, peak = find_key_slices(scan, mask, Attention(view, weights / weights.sum()))
    assert peak.side == side
    assert np.linalg.norm((peak.voxel - center) * scan.spacing_mm) < 7
    assert sum(key.score for key in slices) == pytest.approx(1, abs=0.02)


def test_a_short_scan_shows_no_slice_twice():
    scan, mask = render_chest(Chest(), spacing_mm=(4, 4, 20))
    slices, _ = find_key_slices(scan, mask, Attention(TileView(count=40), np.full((2, 40, 2, 2), 1 / 320)))
    assert len({key.index for key in slices}) == len(slices) == 3


@pytest.mark.parametrize("method", ["attention", "extent"])
def test_a_sided_targets_map_stays_in_its_lung(model, method):
    scan, mask, _ = render_lesion("right", (0, 0, 0))
    evidence = model.predict(scan, mask, method=method).evidence
    assert {entry.method for entry in evidence.values()} == {method}
    # Indices grow towards the patient's right.
    assert evidence["right_affected"].peak.voxel[0] > len(mask) / 2 > evidence["left_affected"].peak.voxel[0]


def test_the_target_of_an_absent_lung_has_no_extent_map(model):
    scan, mask, _ = render_lesion("right", (0, 0, 0))
    evidence = model.predict(scan, mask * (mask == RIGHT), method="extent").evidence
    assert "right_affected" in evidence and "left_affected" not in evidence


def test_without_attention_the_likeliest_slices_are_shown(model, monkeypatch):
    scan, mask, center = render_lesion("left", (-8, -4, 70))
    assert model.predict(scan, mask, method="measurements").evidence == {}

    def predict_outputs(self, X):
        outputs = np.full((3, 11), 0.1, dtype=np.float32)
        outputs[-1, 8] = 0.9  # After five grades and three findings comes `caverns`.
        return outputs[None]

    monkeypatch.setattr(LungNetMethod, "predict_outputs", predict_outputs)
    caverns = model.predict(scan, mask, method="lstm").evidence["caverns"]
    assert (caverns.method, caverns.contributes, caverns.peak) == ("lungnet", True, None)
    assert [key.score for key in caverns.slices] == pytest.approx([0.9, 0.1, 0.1])
    assert min(caverns.slices, key=lambda key: abs(key.index - center[2])) is caverns.slices[0]
