import numpy as np
import pytest
from scipy import ndimage

from tbpipe.datasets.phantom import Cavity, Chest, Lesion, Lung, render_chest
from tbpipe.errors import InputError
from tbpipe.imaging.lungs import read_lungs
from tbpipe.imaging.morphology import dilate_by_radius
from tbpipe.imaging.scan import LEFT, RIGHT, Scan
from tbpipe.imaging.segmentation import segment_lungs
from tests.imaging.chests import compute_dice, get_real_ct_directory, get_test_chest, save_volume

SCAN, MASK = render_chest(Chest(), (3, 3, 5), noise_hu=15)


def create_ball(scan, center, radius_mm):
    offsets = (np.indices(scan.hu.shape).T - center) * scan.spacing_mm
    return (np.linalg.norm(offsets, axis=-1) < radius_mm).T


def test_dilation_matches_a_distance_transform():
    region = np.random.default_rng(0).random((30, 25, 12)) > 0.998
    spacing_mm = np.array([1.5, 2, 5])
    distance_mm = ndimage.distance_transform_edt(~region, spacing_mm)
    dilated = dilate_by_radius(region, 11, spacing_mm)
    assert dilated[distance_mm < 10.9].all()
    assert not dilated[distance_mm > 11.1].any()


@pytest.mark.parametrize(
    ("patient", "spacing_mm", "noise_hu"),
    [
        (Chest(blood_hu=300), (4, 4, 1), 60),
        (Chest(), (1.2, 1.2, 8), 60),
        (Chest(lung_hu=-560), (4, 4, 5), 15),
        (Chest(lung_hu=-975), (4, 4, 5), 15),
        (Chest(scale=(0.6, 0.6, 0.6)), (3, 3, 4), 15),
        (Chest(left=Lung(shrinkage=1), right=Lung(effusion_mm=35)), (4, 4, 5), 15),
    ],
    ids=["thin with contrast", "thick", "expiration", "emphysema", "child", "shrunken and effusion"],
)
def test_both_lungs_are_segmented(patient, spacing_mm, noise_hu):
    scan, mask = render_chest(patient, spacing_mm, noise_hu)
    assert compute_dice(segment_lungs(scan), mask) > 0.95


@pytest.mark.parametrize(
    "lesion",
    [
        Lesion("left", (42, 0, 0), (30, 35, 35)),
        Lesion("right", (0, -55, 10), (25, 25, 25)),
        Cavity("right", (15, 0, 45), (18, 18, 18), wall_mm=8),
    ],
    ids=["consolidation on the ribs", "consolidation at the back", "cavity"],
)
def test_lesions_are_included_in_the_mask(lesion):
    scan, mask = render_chest(Chest(lesions=(lesion,)), (3, 3, 5), noise_hu=15)
    diseased = (np.abs(scan.hu - SCAN.hu) > 100) & (mask > 0)
    assert np.mean(segment_lungs(scan)[diseased] == mask[diseased]) > 0.8


def test_a_cavity_in_a_solid_apex_is_kept_with_its_wall():
    slice_index = np.nonzero(MASK == RIGHT)[2].max() - 7
    center = [*np.argwhere(MASK[:, :, slice_index] == RIGHT).mean(axis=0), slice_index]
    hu = SCAN.hu.copy()
    hu[:, :, slice_index - 6 :][MASK[:, :, slice_index - 6 :] == RIGHT] = 35
    hu[create_ball(SCAN, center, 12)] = -1000
    assert np.mean(segment_lungs(Scan(hu, SCAN.affine))[create_ball(SCAN, center, 15)] == RIGHT) > 0.95


@pytest.mark.parametrize("table_top", [12, 22], ids=["table apart", "table touching"])
def test_trachea_bowel_gas_and_table_are_excluded(table_top):
    hu, mask = (np.pad(values, ((0, 0), (14, 0), (0, 0)), mode="edge") for values in (SCAN.hu, MASK))
    scan = Scan(hu, SCAN.affine)
    x, y = np.argwhere(mask == LEFT)[:, :2].mean(axis=0).astype(int)
    stomach = create_ball(scan, (x + 4, y, np.flatnonzero(mask[x + 4, y])[0] - 6), 22)
    hu[stomach] = -1000
    hu[10:-10, table_top - 10 : table_top] = 300
    hu[13:-13, table_top - 7 : table_top - 3] = -900
    other_air = (hu < -800) & ~ndimage.binary_dilation(mask > 0)
    assert (other_air & ndimage.binary_fill_holes(hu[:, :, -8] > -500)[:, :, None])[:, :, -8].any(), "no trachea"

    predicted_mask = segment_lungs(scan)

    assert not predicted_mask[other_air].any()
    assert compute_dice(predicted_mask, mask) > 0.97


@pytest.mark.parametrize("side", [RIGHT, LEFT])
def test_a_single_lung_keeps_its_side(side):
    hu = np.where(ndimage.binary_dilation(3 - side == MASK), 30, SCAN.hu)
    assert compute_dice(segment_lungs(Scan(hu, SCAN.affine)), MASK * (side == MASK)) > 0.97


def test_lungs_truncated_by_the_field_of_view_are_segmented():
    x = np.nonzero(MASK)[0]
    view = slice(x.min() + 3, x.max() - 3)
    assert compute_dice(segment_lungs(Scan(SCAN.hu[view], SCAN.affine)), MASK[view]) > 0.97


@pytest.mark.parametrize("case", ["solid", "bowel", "abdomen"])
def test_non_chest_scan_raises_input_error(tmp_path, case):
    hu = np.where(ndimage.binary_dilation(MASK > 0), 30, SCAN.hu)
    if case == "bowel":
        hu[create_ball(SCAN, np.argwhere(MASK == LEFT).mean(axis=0), 42)] = -1000
    if case == "abdomen":
        hu = SCAN.hu[:, :, : np.nonzero(MASK)[2].min() + 18]
    with pytest.raises(InputError, match=r"scan\.nii: this is not a chest"):
        read_lungs(save_volume(tmp_path / "scan.nii", hu, SCAN.affine))


def test_supplied_mask_replaces_segmentation(tmp_path):
    scan, mask = get_test_chest()
    image_path = save_volume(tmp_path / "scan.nii", scan.hu, scan.affine)
    np.testing.assert_array_equal(
        read_lungs(image_path, save_volume(tmp_path / "m.nii", mask == LEFT, scan.affine))[1], mask & LEFT
    )
    assert compute_dice(read_lungs(image_path)[1], mask) > 0.95


def test_real_lungs_match_their_reference_masks():
    scores = []
    for path in (get_real_ct_directory() / "lctsc" / "scans").iterdir():
        scan, mask = read_lungs(path, path.parents[1] / "masks" / path.name)
        scores.append(compute_dice(segment_lungs(scan), mask))
    assert np.mean(scores) >= 0.97
