"""Simulated acquisitions, mirroring, and the opacity channel."""

import numpy as np
import pytest

from tbpipe.datasets.demo import generate_patient
from tbpipe.datasets.phantom import render_chest
from tbpipe.imaging.scan import LEFT, Scan
from tbpipe.imaging.slabs import Channel
from tbpipe.inputs import ArtifactStore, Case
from tbpipe.methods.data import InputData
from tbpipe.methods.lungnet import LungNetMethod
from tbpipe.methods.network_base import BAGS
from tbpipe.study.targets import Target
from tbpipe.views.acquisition import AcquisitionSettings, simulate_acquisition
from tbpipe.views.tiles import TileView
from tests.views.test_views import make_chest

NO_CHANGE = {"noise_hu": 0, "sharpness": 0, "shift_hu": 0, "slice_mm": 0}


class MaximumGenerator:
    """Draws the upper limit of every range."""

    standard_normal = staticmethod(np.random.default_rng(0).standard_normal)

    def uniform(self, low, high):
        return high


def simulate_maximum(scan, **limits):
    return simulate_acquisition(scan, AcquisitionSettings(**NO_CHANGE | limits), MaximumGenerator()).hu


def test_each_change_reaches_its_limit_and_leaves_the_scan_as_it_was():
    scan, mask = make_chest(LEFT)
    original = scan.hu.copy()
    np.testing.assert_array_equal(simulate_maximum(scan), original)
    np.testing.assert_array_equal(simulate_maximum(scan, shift_hu=20), original + 20)
    assert (simulate_maximum(scan, noise_hu=30) - original)[mask > 0].std() == pytest.approx(30, rel=0.03)
    assert simulate_maximum(scan, slice_mm=24)[12, 32, 21] == pytest.approx((2 * 60 - 850) / 3)
    assert simulate_maximum(scan, slice_mm=16)[12, 32, [21, 24]] == pytest.approx([(3 * 60 - 850) / 4] * 2)
    assert simulate_maximum(scan, sharpness=0.5)[10, 32, 22] > 100
    np.testing.assert_array_equal(scan.hu, original)


def test_copies_differ_from_each_other_and_are_reproducible():
    view = TileView(count=2, shape=(32, 24))
    copies = AcquisitionSettings(copies=2).list_copies(view)
    first, second, repeated = (copy.evaluate(Case(make_chest), ArtifactStore()) for copy in (*copies, copies[0]))
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, second)
    assert AcquisitionSettings(copies=1).list_copies(view) == copies[:1]


@pytest.mark.parametrize(
    ("bag", "mirrored"),
    [([[[[1, 2, 3]]]], [[[[3, 2, 1]]]]), ([[1, 2, 3, 4]], [[2, 1, 4, 3]])],
    ids=["images", "frozen features"],
)
def test_slices_are_mirrored_only_if_no_target_has_a_side(bag, mirrored):
    X = InputData({BAGS: np.array([bag])}, 1)
    targets = {"a": Target(column="a")}
    assert len(LungNetMethod().list_variants(X, targets)) == 1
    method = LungNetMethod(mirror=True)
    assert [variant[0].tolist() for variant in method.list_variants(X, targets)] == [bag, mirrored]
    assert len(method.list_variants(X, targets | {"b": Target(column="b", side="left")})) == 1


def test_the_opacity_channel_shows_ground_glass_in_its_lung():
    scan, mask = render_chest(generate_patient(0).chest, spacing_mm=(3, 3, 6))
    distances = np.linalg.norm(
        (np.indices(mask.shape).T - np.argwhere(mask == LEFT).mean(0)) * scan.spacing_mm, axis=-1
    )
    hazy = Scan(np.where((distances.T < 30) & (mask == LEFT), np.maximum(scan.hu, -450), scan.hu), scan.affine)
    view = TileView(count=6, shape=(48, 32), channels=(Channel(source="opacity", slab="mean", margin_mm=0),) * 3)
    right, left = (view.compute(hazy, mask).astype(int) - view.compute(scan, mask)).reshape(2, -1)
    assert left.max() > 128 and left.sum() > 10 * abs(right.sum())
