import numpy as np
import pytest

from tbpipe.datasets.phantom import Chest, Lung, render_chest
from tbpipe.imaging.lungs import read_lungs
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import LEFT, Scan
from tbpipe.imaging.scan_metrics import AXES, ScanMetrics, compute_scan_metrics, correct_orientation, find_flipped_axes
from tests.imaging.chests import get_real_ct_directory, get_test_chest, reorient_volume, save_volume

SCAN, MASK = get_test_chest()
METRICS = compute_scan_metrics(SCAN, MASK)
POSITIVE_CUE_RATES = np.array([25, 27, 31]) / 31


def create_group(signs):
    names = ("right_excess", "spine_behind_mm", "base_excess_mm")
    return [
        METRICS.model_copy(update={"content": str(index), **dict(zip(names, cues, strict=True))})
        for index, cues in enumerate(signs)
    ]


def test_metrics_are_in_ml_and_round_trip_through_json():
    assert METRICS.left_ml == pytest.approx((MASK == LEFT).sum() * np.prod(SCAN.spacing_mm) / 1000, abs=0.1)
    assert ScanMetrics.model_validate_json(METRICS.model_dump_json()) == METRICS


def test_digest_depends_on_voxels_and_not_on_storage_format(tmp_path):
    path = save_volume(tmp_path / "scan.mha", *reorient_volume(SCAN.hu, SCAN.affine, "SLP"), np.float32)
    assert compute_scan_metrics(*read_lungs(path)).content == METRICS.content
    hu = SCAN.hu.copy()
    hu[5, 6, 7] += 1
    assert compute_scan_metrics(Scan(hu, SCAN.affine), MASK).content != METRICS.content


@pytest.mark.parametrize("axis", range(3))
def test_flipped_axis_negates_one_cue_and_orientation_override_corrects_it(tmp_path, axis):
    # The labels are flipped with their lungs, so the cue cannot derive from label values.
    hu, affine = reorient_volume(np.flip(SCAN.hu, axis), SCAN.affine, "SLP")
    image_path = save_volume(tmp_path / "scan.nii", hu, affine)
    mask_path = save_volume(tmp_path / "mask.nii", *reorient_volume(np.flip(MASK, axis), SCAN.affine, "SLP"))
    metrics = compute_scan_metrics(*read_lungs(image_path, mask_path))
    assert [cue < 0 for cue in metrics.cues] == [other_axis == axis for other_axis in range(3)]

    settings = ReadingSettings(orientation=correct_orientation(metrics.stored_axes, [AXES[axis]]))
    assert compute_scan_metrics(*read_lungs(image_path, mask_path, settings)).content == METRICS.content


@pytest.mark.parametrize("shrinkage", [0, 0.5, 1])
def test_base_excess_stays_positive_with_a_shrunken_lung(shrinkage):
    for side in ("right", "left"):
        assert compute_scan_metrics(*render_chest(Chest(**{side: Lung(shrinkage=shrinkage)}))).base_excess_mm > 0


@pytest.mark.parametrize("size", [20, 50, 1500])
def test_flips_are_detected_only_in_flipped_groups(size):
    rng = np.random.default_rng(0)
    groups = [np.where(rng.random((size, 3)) < POSITIVE_CUE_RATES, 1, -1) for _ in range(3000 // size)]
    assert not any(find_flipped_axes(create_group(signs)) for signs in groups)
    assert (
        np.mean([find_flipped_axes(create_group(signs * [-1, 1, -1])) == [AXES[0], AXES[2]] for signs in groups]) > 0.85
    )


def test_insufficient_evidence_reports_no_flip():
    assert find_flipped_axes([]) == []
    assert find_flipped_axes(create_group([(-1, -1, -1)] * 19)) == []
    assert find_flipped_axes(create_group([(-1, -1, -1)]) * 30) == []
    assert find_flipped_axes(create_group([(0, -1, 1)] * 20)) == [AXES[1]]
    assert find_flipped_axes(create_group([(1, 1, 1), (-1, 1, 1)] * 500)) == []


def test_all_three_cues_are_positive_in_a_real_scan():
    image_path = min((get_real_ct_directory() / "lctsc" / "scans").iterdir())
    assert min(compute_scan_metrics(*read_lungs(image_path)).cues) > 0
