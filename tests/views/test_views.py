"""Crops, slices, tiles and projections."""

import nibabel as nib
import numpy as np
import pytest
import torch
from nibabel.orientations import axcodes2ornt, ornt_transform
from scipy import ndimage
from skimage.metrics import structural_similarity
from torch.nn.functional import interpolate

import tbpipe
from tbpipe.imaging.resize import offset_surface, resize_array
from tbpipe.imaging.scan import LEFT, RIGHT, Scan
from tbpipe.imaging.slabs import AXES, get_slice_view
from tbpipe.views.crops import compute_lung_extents_mm
from tbpipe.views.projections import ProjectionView
from tbpipe.views.references import ReferenceImages, ReferenceSlice, ReferenceSlices
from tbpipe.views.similarity import compute_ssim_matrix
from tbpipe.views.slices import SliceView
from tbpipe.views.tiles import TileView


def make_chest(lesion_side=None, depth=30):
    """Return two mirror-symmetric box lungs. The side `lesion_side` has a lateral, anterior, superior lesion."""
    hu = np.full((64, 48, depth), -1000, "f4")
    mask = np.zeros((64, 48, depth), "u1")
    hu[3:61, 4:44] = 30
    mask[8:28, 10:38, 4:28] = LEFT
    mask[36:56, 10:38, 4:28] = RIGHT
    hu[mask > 0] = -850
    if lesion_side:
        hu[slice(10, 15) if lesion_side == LEFT else slice(49, 54), 30:35, 21:25] = 60
    return Scan(hu, np.diag([4.0, 4.0, 8.0, 1.0])), mask


def write_and_read(directory, scan, mask, axes):
    transform = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(axes))
    for name, voxels in (("scan", scan.hu.astype("i2")), ("mask", mask)):
        nib.save(nib.Nifti1Image(voxels, scan.affine).as_reoriented(transform), directory / f"{name}.nii.gz")
    loaded = tbpipe.read_scan(directory / "scan.nii.gz")
    return loaded, tbpipe.read_mask(directory / "mask.nii.gz", loaded)


@pytest.mark.parametrize("axes", ["RAS", "LPS", "LAS", "IRP"])
def test_a_left_lesion_is_in_the_left_crop_in_any_orientation(axes, tmp_path):
    crops = tbpipe.lung_crops(*write_and_read(tmp_path, *make_chest(LEFT), axes), size=16)
    np.testing.assert_array_equal(crops, tbpipe.lung_crops(*make_chest(LEFT), size=16))
    assert crops.shape == (2, 16, 16, 16)
    assert crops[0].max() < 0.2 and crops[1].max() > 0.8


@pytest.mark.parametrize(
    "compute_view",
    [
        lambda *lungs: tbpipe.lung_crops(*lungs, size=16) * 255,
        lambda *lungs: tbpipe.lung_crops(*lungs, size=16, split="midline", window_hu=None) * 255,
        TileView(count=4, shape=(40, 28)).compute,
        ProjectionView(size=32).compute,
    ],
    ids=["crops", "the paper's crops", "tiles", "projections"],
)
def test_the_right_lung_is_mirrored_to_match_the_left(compute_view):
    right, healthy = np.split(compute_view(*make_chest(RIGHT)).astype(float), 2)
    _, left = np.split(compute_view(*make_chest(LEFT)).astype(float), 2)
    np.testing.assert_allclose(right, left, atol=1.01)
    assert np.abs(right - healthy).max() > 50


def test_crops_are_zero_outside_the_mask_and_sizes_are_kept_in_mm():
    scan, mask = make_chest()
    mask[8:18, 10:24][:] = 0
    crop = tbpipe.lung_crops(scan, mask, size=20)[1]
    assert crop[:9, :9].max() == 0
    assert crop[12:, 12:] == pytest.approx((1024 - 850) / 1224, abs=1e-5)
    assert compute_lung_extents_mm(scan, mask).tolist() == [[80, 112, 192]] * 2


def test_a_missing_lung_is_blank_in_every_view():
    scan, mask = make_chest()
    mask[mask == RIGHT] = 0
    views = (
        tbpipe.lung_crops(scan, mask, 8),
        TileView(count=2).compute(scan, mask),
        ProjectionView().compute(scan, mask),
    )
    for right, left in (np.split(view, 2) for view in views):
        assert left.any() and not right.any()


def test_slices_follow_the_radiological_convention():
    scan, _ = make_chest(LEFT)
    for axis in ("axial", "coronal"):
        lesion = get_slice_view(scan.hu == 60, axis)
        _, row, column = np.argwhere(lesion).mean(0) / lesion.shape
        assert row < 0.5 < column  # anterior or superior is up, and the patient's left is on the right


@pytest.mark.parametrize("axis", AXES)
@pytest.mark.parametrize("kind", ["lungs", "middle", "similar"])
def test_a_30_slice_scan_gives_50_slices(axis, kind):
    view = SliceView(axis=axis, filter=kind, count=50, size=40, comparison_size=16)
    references = ReferenceImages(np.zeros((1, 16, 16), "f4"), np.ones(1, "f4"))
    slices = view.compute(*make_chest(LEFT), references)
    assert slices.shape == (50, 3, 40, 40)
    assert not np.array_equal(slices, view.compute(*make_chest(), references))


def test_the_lungs_filter_covers_apex_to_base_and_the_middle_filter_does_not():
    assert SliceView(count=3).select_slabs(*make_chest()) == [range(4, 12), range(12, 20), range(20, 28)]
    assert [slab[0] for slab in SliceView(filter="middle", count=4).select_slabs(*make_chest())] == [13, 14, 15, 16]


def make_textures(count, seed):
    noise = np.random.default_rng(seed).random((count, 40, 36), dtype="f4")
    return (ndimage.gaussian_filter(noise, (2, 1.5, 1.5)) * 6 - 2.5).clip(0, 1)


def test_ssim_and_its_ranking_agree_with_scikit_image():
    slices, references = np.split(make_textures(15, seed=0), [12])
    expected = np.array([[structural_similarity(a, b, data_range=1) for b in references] for a in slices])
    actual = compute_ssim_matrix(slices, references)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_array_equal(np.argsort(actual @ [1, 2, 3]), np.argsort(expected @ [1, 2, 3]))


@pytest.mark.parametrize(("weights", "expected_index"), [((3, 1), 22), ((1, 3), 1)])
def test_the_similar_filter_follows_the_reference_with_the_larger_weight(weights, expected_index):
    scan, mask = make_chest(LEFT)
    scan.hu[20:40, 20:25, [1, 22]] += 300
    entries = [{"scan": "", "slice": 23, "weight": weights[0]}, {"scan": "", "slice": 2, "weight": weights[1]}]
    view = SliceView(filter="similar", count=1, comparison_size=32, references=entries)
    references = view.get_artifact().extract_images([(scan, mask)] * 2)
    assert view.select_slabs(scan, mask, references) == [range(expected_index, expected_index + 1)]


def extract_reference(lungs, slice_number):
    artifact = ReferenceSlices(axis="axial", size=32, slices=[ReferenceSlice(scan="", slice=slice_number)])
    return artifact.extract_images([lungs]).images[0]


def test_reference_slices_are_numbered_in_file_order(tmp_path):
    ascending, descending = (write_and_read(tmp_path, *make_chest(LEFT), axes) for axes in ("LPS", "LPI"))
    lesion = extract_reference(ascending, 22)
    np.testing.assert_array_equal(lesion, extract_reference(descending, 9))
    assert not np.array_equal(lesion, extract_reference(descending, 10))
    with pytest.raises(tbpipe.InputError, match="has 30 axial slices"):
        extract_reference(ascending, 31)


def test_downsampling_skips_no_voxel():
    for position in range(8, 24):
        assert resize_array(np.eye(32)[position], [4]).sum() == pytest.approx(1 / 8, rel=0.15)


@pytest.mark.parametrize(
    ("steps", "reference_filter"), [((2, 0, 1), ndimage.maximum_filter), ((-1, -2, 0), ndimage.minimum_filter)]
)
def test_dilation_and_erosion_agree_with_scipy(steps, reference_filter):
    region = make_textures(9, seed=1) > 0.5
    np.testing.assert_array_equal(
        offset_surface(region, steps), reference_filter(region, [2 * abs(s) + 1 for s in steps], mode="nearest")
    )


@pytest.mark.parametrize("shape", [(40, 17, 5), (9, 70), (33,), (50, 37, 21)])
def test_resizing_equals_torchs_antialiased_interpolation(shape):
    array = np.random.default_rng(0).random((2, 50, 37, 21), dtype="f4")
    expected = torch.from_numpy(array)
    for axis, size in enumerate(shape, start=4 - len(shape)):
        lines = expected.movedim(axis, -1)
        expected = interpolate(lines, (lines.shape[2], size), mode="bilinear", antialias=True).movedim(-1, axis)
    np.testing.assert_allclose(resize_array(array, shape), expected, atol=1e-5)
