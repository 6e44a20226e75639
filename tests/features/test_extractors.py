"""The foundation features' pooling, and the control."""

import numpy as np
import pytest

from tbpipe.features.foundation import pool_lung_features
from tbpipe.features.outside_lungs import OutsideLungs
from tbpipe.imaging.resize import offset_surface
from tbpipe.imaging.scan import Scan
from tbpipe.methods.resolution import resolve_methods
from tbpipe.study.config import parse_config
from tests.views.test_views import make_chest


def test_foundation_features_are_pooled_within_the_lungs():
    # Per side, three patches of (feature, lung fraction).
    patches = np.array([[[2, 1], [8, 0.5], [99, 0]], [[1, 0.5], [99, 0], [99, 0]]], "f4")[:, None]
    assert pool_lung_features(patches) == pytest.approx({"mean_0": 6.5 / 2, "max_0": 8, "asymmetry_0": 4 - 1})


def test_an_absent_lung_leaves_the_asymmetry_empty():
    features = pool_lung_features(np.array([[[[2, 1]]], [[[5, 0]]]], "f4"))
    assert features == pytest.approx({"mean_0": 2, "max_0": 2, "asymmetry_0": np.nan}, nan_ok=True)


def test_the_control_sees_the_body_but_neither_lung_nor_pleura():
    scan, mask = make_chest()
    expected = OutsideLungs().extract(scan, mask)
    is_near_lung = offset_surface(mask > 0, (1, 1, 1))
    diseased = np.where(is_near_lung, np.random.default_rng(0).uniform(-1000, 1500, mask.shape), scan.hu)
    np.testing.assert_equal(OutsideLungs().extract(Scan(diseased.astype("f4"), scan.affine), mask), expected)
    fatty = Scan(np.where(scan.hu == 30, np.float32(-100), scan.hu), scan.affine)
    assert OutsideLungs().extract(fatty, mask)["middle_fraction_from_-120_hu"] == 1
    assert expected["middle_fraction_from_20_hu"] == 1


def test_the_control_joins_no_ensemble_by_default():
    methods = dict.fromkeys(["measurements", "outside_lungs", "ensemble"])
    config = parse_config({"targets": {"a": {"column": "a"}}, "methods": methods})
    assert resolve_methods(config)["ensemble"].members == ("measurements",)
