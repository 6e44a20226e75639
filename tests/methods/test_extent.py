"""The extent method on phantoms of box lungs, and training on all grades."""

import numpy as np
import pytest
import torch
from scipy.special import logit

from tbpipe.imaging.scan import LEFT, RIGHT
from tbpipe.inference.heatmaps import Attention, find_key_slices
from tbpipe.methods.context import Context
from tbpipe.methods.cross_validation import fit_final, predict_held_out
from tbpipe.methods.data import InputData
from tbpipe.methods.extent import ExtentMethod
from tbpipe.methods.network_base import BAGS
from tbpipe.networks.supervised import predict_bags
from tbpipe.study.targets import UNKNOWN, Labels, Target
from tbpipe.views.patches import LUNG_FRACTION_INDEX, PatchView
from tests.views.test_views import make_chest

VIEW = PatchView(count=6, shape=(40, 32), field_mm=(160, 128))
GRADE = Target(column="grade", kind="ordinal", classes=("0", "1", "2", "3"), positive=("1", "2", "3"))
SIDED = {side: Target(column=side, side=side, finding="lesion") for side in ("right", "left")}
SIGNAL_INDEX = 5


def make_bags(affected_counts):
    """Return noise in which `affected_counts[scan, side]` of a lung's 96 patches have a raised feature."""
    rng = np.random.default_rng(0)
    bags = rng.integers(0, 60, (len(affected_counts), 2, 96, 8), dtype="u1")
    bags[..., LUNG_FRACTION_INDEX] = 255
    for (scan, side), count in np.ndenumerate(affected_counts):
        bags[scan, side, rng.permutation(96)[:count], SIGNAL_INDEX] = 200
    return bags.reshape(len(bags), 12, 4, 4, 8)


def fit_method(bags, y, device=None, **training):
    method = ExtentMethod(training={"steps": 100, "scans_per_step": 8, "learning_rate": 0.01} | training)
    method.fit(make_inputs(bags), y, Context(y.targets, device=device.type if device else "cpu"))
    return method


def make_inputs(bags):
    return InputData({BAGS: bags}, len(bags))


def test_a_single_patch_is_found_on_its_side_and_in_the_heat_map(device, tmp_path):
    y_true = np.column_stack([np.arange(48) % 2, np.arange(48) // 2 % 2])
    bags = make_bags(y_true)
    fit_method(bags[:32], Labels(SIDED, y_true[:32]), device).save(tmp_path)
    method = ExtentMethod()
    method.load(tmp_path, Context(SIDED))
    np.testing.assert_array_equal(method.predict_proba(make_inputs(bags[32:])) > 0.5, y_true[32:])

    heatmap = method.compute_attention(make_inputs(bags[-1:]))
    is_lesion = (bags[-1, ..., SIGNAL_INDEX] == 200).reshape(2, 6, 4, 4)
    for side in (0, 1):
        assert heatmap[side, side].sum() == pytest.approx(1) and not heatmap[side, 1 - side].any()
        assert heatmap[side, side].argmax() == is_lesion[side].argmax()


def test_the_final_fit_averages_the_networks_that_were_cross_validated(tmp_path):
    grades = np.arange(12) % 4
    X = make_inputs(make_bags(np.repeat(4 * grades[:, None], 2, axis=1)))
    y = Labels({"grade": GRADE}, grades[:, None])
    context = Context(y.targets, folds=np.arange(12) % 3)
    method = ExtentMethod(training={"steps": 5})
    fit_final(method, X, y, context).save(tmp_path)
    loaded = method.clone()
    loaded.load(tmp_path, context)

    outputs = np.array([predict_bags(network, X[BAGS]) for network in loaded.list_networks()])
    for fold in range(3):
        expected = predict_held_out(method, X, y, context, (fold,))
        np.testing.assert_array_equal(outputs[fold, context.folds == fold], expected)
    np.testing.assert_allclose(logit(loaded.predict_outputs(X)), logit(outputs).mean(0), atol=1e-4)


def test_the_probability_rises_with_the_extent():
    grades = np.arange(48) % 4
    bags = make_bags(np.repeat(np.array([0, 4, 16, 48])[grades, None], 2, axis=1))
    method = fit_method(bags[:32], Labels({"grade": GRADE}, grades[:32, None]))
    means_by_grade = method.predict_proba(make_inputs(bags[32:])).reshape(-1, 4).mean(0)
    assert np.all(np.diff(means_by_grade) > 0.05)


def test_grades_on_one_side_of_the_cut_are_learned_only_with_all_grades():
    grades = np.arange(32) % 4
    bags = make_bags(np.repeat(4 * grades[:, None], 2, axis=1))
    merged = np.minimum(grades, 1)
    for all_grades in (False, True):
        fits = [
            fit_method(bags, Labels({"grade": GRADE}, y[:, None]), steps=5, all_grades=all_grades)
            for y in (grades, merged)
        ]
        assert torch.equal(*(fit.network_.weight for fit in fits)) != all_grades


@pytest.mark.parametrize(
    ("positive", "expected"),
    [
        (("1", "2", "3"), [[0, 0, 1, 1], [0, 0, 0, 1]]),
        (("0", "1"), [[1, 0, 0, 0], [1, 1, 1, 0]]),
        (("1", "2"), []),
    ],
)
def test_the_other_cuts_keep_the_direction_of_the_target(positive, expected):
    targets = {"finding": Target(column="finding"), "grade": GRADE.model_copy(update={"positive": positive})}
    column_indices, labels = Labels(targets, np.array([[0, g] for g in (0, 1, 2, 3, UNKNOWN)])).encode_other_cuts()
    assert column_indices == [1] * len(expected)
    assert labels[:4].T.tolist() == expected
    assert np.isnan(labels[4]).all()


@pytest.mark.parametrize("classes", [("mild", "moderate", "none", "severe"), ("1", "0", "2", "3")])
def test_grades_of_unknown_order_have_no_other_cuts(classes):
    assert Target(column="grade", kind="ordinal", classes=classes, positive=classes[-1:]).list_other_cuts() == []


def test_training_works_with_one_scan_per_step_and_an_absent_lung():
    bags = make_bags(np.ones((4, 2), int))
    bags[0, :6] = 0
    method = fit_method(bags, Labels(SIDED, np.array([[0, 0], [0, 1], [1, 0], [1, 1]])), steps=8, scans_per_step=1)
    assert np.isfinite(method.predict_proba(make_inputs(bags))).all()


@pytest.mark.parametrize("side", [RIGHT, LEFT])
def test_a_lesions_patch_maps_back_onto_the_lesion(side):
    scan, mask = make_chest(side)
    healthy, diseased = (VIEW.compute(*make_chest(s)).astype(float) for s in (None, side))
    change = np.abs(diseased - healthy).sum(-1).reshape(2, VIEW.count, *healthy.shape[1:3])
    _, peak = find_key_slices(scan, mask, Attention(VIEW, (change / change.sum()).astype("f4")))
    assert scan.hu[peak.voxel] == 60


def test_repeated_slabs_of_a_short_scan_are_not_counted_twice():
    scan, mask = make_chest()
    volumes = [
        VIEW.model_copy(update={"count": count}).compute(scan, mask)[..., LUNG_FRACTION_INDEX].sum(dtype=float) / 255
        for count in (24, 40)
    ]
    assert volumes == pytest.approx([np.count_nonzero(mask) / 16] * 2, rel=0.01)
