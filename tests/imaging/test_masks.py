import numpy as np
import pytest
from scipy import ndimage

from tbpipe.errors import InputError
from tbpipe.imaging.masks import read_mask
from tbpipe.imaging.reading import read_scan
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import LEFT, RIGHT, Scan
from tests.imaging.chests import (
    ALL_AXES,
    compute_dice,
    edit_header,
    get_real_ct_directory,
    get_test_chest,
    reorient_volume,
    save_volume,
)

SCAN, MASK = get_test_chest()
X, Y, Z = np.indices(MASK.shape)
LOBES = np.where(MASK > 0, MASK * 10 + (Z > 12) + (Z > 18) * (MASK == RIGHT), 0)


@pytest.fixture
def round_trip_mask(tmp_path):
    def save_and_read_mask(values, affine=SCAN.affine, scan=SCAN, dtype=np.int16, **settings):
        return read_mask(save_volume(tmp_path / "mask.nii", values, affine, dtype), scan, ReadingSettings(**settings))

    return save_and_read_mask


def translate_affine(affine, voxels):
    affine = affine.copy()
    affine[:3, 3] += affine[:3, :3] @ voxels
    return affine


@pytest.mark.parametrize(
    "values",
    [MASK, (3 - MASK) % 3, MASK > 0, (MASK > 0) * 255, LOBES, LOBES * 100, (MASK > 0) * (1 + (SCAN.hu > 0))],
    ids=["sides", "swapped", "binary", "255", "lobes", "large labels", "lung and lesion"],
)
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_sides_depend_on_position_and_not_on_label_values(round_trip_mask, values, dtype):
    np.testing.assert_array_equal(round_trip_mask(values, dtype=dtype), MASK)


def test_mask_labels_select_lungs_from_a_whole_body_segmentation(round_trip_mask):
    body = np.where(MASK > 0, LOBES, (SCAN.hu > -200) * (30 + Z // 5))
    with pytest.raises(InputError, match=r"only \[10, 11, 12, 20, 21\] lie on air.*reading\.mask_labels"):
        round_trip_mask(body)
    np.testing.assert_array_equal(round_trip_mask(body, mask_labels=(10, 11, 12, 20, 21)), MASK)
    with pytest.raises(InputError, match=r"none of the labels \[7\]"):
        round_trip_mask(body, mask_labels=(7,))


@pytest.mark.parametrize("side", [RIGHT, LEFT])
def test_single_lung_keeps_its_side_when_the_patient_is_off_center(round_trip_mask, side):
    padding = ((60, 0) if side == LEFT else (0, 60), (0, 0), (0, 0))
    hu = np.pad(np.where(3 - side == MASK, 30, SCAN.hu), padding, constant_values=-1000)
    lung = np.pad(side == MASK, padding)
    np.testing.assert_array_equal(round_trip_mask(lung, scan=Scan(hu, SCAN.affine)), lung * side)


def test_lungs_that_touch_off_the_midline_are_split_at_the_junction(round_trip_mask):
    x, y, _ = np.indices((100, 70, 12)) * 3.0
    right = np.hypot((x - 195) / 75, (y - 105) / 80) < 1
    left = np.hypot((x - 78) / 44, (y - 105) / 80) < 1
    body = np.hypot((x - 150) / 148, (y - 105) / 104) < 1
    scan = Scan(np.select([right | left, body], [-850, 30], -1000).astype(np.float32), np.diag([3.0, 3, 3, 1]))
    assert ndimage.label(right | left)[1] == 1
    assert (
        compute_dice(round_trip_mask(right | left, scan.affine, scan), np.select([right, left], [RIGHT, LEFT])) > 0.995
    )


def test_a_mask_on_any_other_grid_is_aligned_through_its_affine(tmp_path):
    rng = np.random.default_rng(0)
    for axes in ALL_AXES:
        # Upsampled by integer factors and cropped, so the expected mask is exact.
        factors = rng.integers(1, 3, 3)
        start = np.array([rng.integers(index.min() + 1) for index in MASK.nonzero()])
        values = np.kron(MASK[start[0] :, start[1] :, start[2] :], np.ones(factors, np.uint8))
        affine = translate_affine(SCAN.affine, start + (1 / factors - 1) / 2) @ np.diag([*1 / factors, 1])
        path = save_volume(
            tmp_path / f"mask{rng.choice(['.nii', '.nrrd', '.mha'])}", *reorient_volume(values, affine, axes), "u1"
        )
        np.testing.assert_array_equal(read_mask(path, SCAN), MASK)


def test_an_oblique_grid_is_aligned(round_trip_mask):
    cos = np.cos(0.2)
    sin = np.sin(0.2)
    to_scan = np.array([[cos / 2, -sin / 2, 0, 4], [sin / 2, cos / 2, 0, -8], [0, 0, 1, 0], [0, 0, 0, 1]])
    values = ndimage.affine_transform(MASK, to_scan, output_shape=(140, 140, MASK.shape[2]), order=0)
    assert compute_dice(round_trip_mask(values, SCAN.affine @ to_scan), MASK) > 0.99


@pytest.mark.parametrize("axes", ["RAS", "LPS", "SLA"])
@pytest.mark.parametrize("origin", [0, 35])
def test_mask_with_a_reset_origin_is_accepted(round_trip_mask, axes, origin):
    values, affine = reorient_volume(MASK, SCAN.affine, axes)
    affine[:3, 3] = origin
    np.testing.assert_array_equal(round_trip_mask(values, affine), MASK)


def test_translation_in_the_affine_is_applied(round_trip_mask):
    np.testing.assert_array_equal(round_trip_mask(np.roll(MASK, -2, 0), translate_affine(SCAN.affine, (2, 0, 0))), MASK)


def test_mask_without_geometry_uses_the_axis_order_of_the_scan_file(tmp_path):
    scan = read_scan(save_volume(tmp_path / "scan.nii", *reorient_volume(SCAN.hu, SCAN.affine, "LPS")))
    path = save_volume(tmp_path / "mask.nii", MASK[::-1, ::-1], np.eye(4))
    np.testing.assert_array_equal(read_mask(path, scan), MASK)
    np.testing.assert_array_equal(read_mask(edit_header(path, sform_code=0), scan), MASK)


@pytest.mark.parametrize("axes", ["RAS", "LPI"])
def test_orientation_override_also_applies_to_the_mask(tmp_path, axes):
    settings = ReadingSettings(orientation="LAS")
    scan = read_scan(save_volume(tmp_path / "scan.nii", SCAN.hu[::-1], SCAN.affine), settings)
    path = save_volume(
        tmp_path / "mask.nii", *reorient_volume(MASK[::-1][2:], translate_affine(SCAN.affine, (2, 0, 0)), axes)
    )
    np.testing.assert_array_equal(read_mask(path, scan, settings), MASK)


def test_a_mask_over_much_dense_lung_is_accepted(round_trip_mask):
    hu = np.where((MASK > 0) & (Z > 16), 30, SCAN.hu)
    assert (hu[MASK > 0] > 0).mean() > 0.3
    np.testing.assert_array_equal(round_trip_mask(MASK, scan=Scan(hu, SCAN.affine)), MASK)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.roll(MASK, 8, 0), "does not lie on the lungs"),
        (MASK[:, :, ::-1], "does not lie on the lungs"),
        ((X < 3) & (Y < 8), "does not lie on the lungs"),
        (SCAN.hu > -200, "does not lie on the lungs"),
        (ndimage.binary_fill_holes(SCAN.hu > -200) | (MASK > 0), "does not lie on the lungs"),
        (MASK * 0, "empty"),
        (MASK * 0.4, "fractions"),
        (SCAN.hu, "negative values"),
    ],
    ids=["shifted", "upside down", "room", "tissue", "body", "empty", "probabilities", "scan"],
)
def test_invalid_or_misaligned_mask_raises_input_error(round_trip_mask, values, cause):
    with pytest.raises(InputError, match=f"mask.nii: .*{cause}"):
        round_trip_mask(values, dtype=np.float32)


def test_real_binary_masks_are_split_and_rejected_for_other_patients(round_trip_mask):
    paths = sorted((get_real_ct_directory() / "lctsc" / "scans").iterdir())[:2]
    scans = [read_scan(path) for path in paths]
    for path, scan, other_scan in zip(paths, scans, scans[::-1], strict=True):
        mask = read_mask(path.parents[1] / "masks" / path.name, scan)
        right, left = (np.nonzero(mask == side)[0] for side in (RIGHT, LEFT))
        assert np.quantile(left, 0.99) < np.quantile(right, 0.01) + 10
        assert 1 < right.size / left.size < 1.7
        with pytest.raises(InputError, match="does not lie on the lungs"):
            round_trip_mask(mask, other_scan.affine, other_scan)
