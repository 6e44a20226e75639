import gzip
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tbpipe.errors import InputError
from tbpipe.imaging.reading import read_scan
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import Scan
from tests.imaging.chests import ALL_AXES, assert_scans_equal, edit_header, get_test_chest, reorient_volume, save_volume

SCAN, _ = get_test_chest()


@pytest.fixture
def nifti_path(tmp_path):
    return save_volume(tmp_path / "scan.nii", SCAN.hu, SCAN.affine)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
def test_every_axis_order_and_direction_gives_the_same_scan_even_when_oblique(tmp_path, suffix):
    rng = np.random.default_rng(0)
    for axes in ALL_AXES:
        rotation = np.eye(4)
        rotation[:3, :3] = Rotation.from_euler("xyz", rng.uniform(-15, 15, 3), degrees=True).as_matrix()
        scan = Scan(SCAN.hu, rotation @ SCAN.affine)
        actual = read_scan(save_volume(tmp_path / f"scan{suffix}", *reorient_volume(scan.hu, scan.affine, axes)))
        assert_scans_equal(actual, scan)
        assert actual.stored_axes == axes
        assert actual.hu.dtype == np.float32
        assert actual.hu.flags.f_contiguous


def test_sheared_affine_is_preserved(tmp_path):
    affine = SCAN.affine.copy()
    affine[1, 2] = 2.5
    assert_scans_equal(read_scan(save_volume(tmp_path / "scan.nii.gz", SCAN.hu, affine)), Scan(SCAN.hu, affine))


@pytest.mark.parametrize("image_class", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("dtype", ["<i2", ">i2", "<i4", ">f4", "<f8"])
def test_nifti_versions_byte_orders_and_extensions_are_supported(tmp_path, image_class, dtype):
    image = image_class(SCAN.hu, SCAN.affine, image_class.header_class(endianness=dtype[0]), dtype=dtype)
    image.header.set_slope_inter(1, 0)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"from a converter"))
    nib.save(image, tmp_path / "скан {1}.nii.gz")
    assert_scans_equal(read_scan(tmp_path / "скан {1}.nii.gz"), SCAN)


@pytest.mark.parametrize(("slope", "intercept"), [(1, -1024), (0.5, -2000)])
def test_unsigned_voxels_are_scaled_once(tmp_path, slope, intercept):
    path = save_volume(tmp_path / "scan.nii", (SCAN.hu - intercept) / slope, SCAN.affine, np.uint16)
    assert_scans_equal(read_scan(edit_header(path, scl_slope=slope, scl_inter=intercept)), SCAN)


def test_zero_slope_disables_scaling(nifti_path):
    assert_scans_equal(read_scan(edit_header(nifti_path, scl_slope=0, scl_inter=-1024)), SCAN)


@pytest.mark.parametrize("padding", [-1024, -1500, -2000, -2048, -3024])
def test_padding_is_clipped_to_air(tmp_path, padding):
    padded = SCAN.hu.copy()
    expected = SCAN.hu.copy()
    padded[:8] = padding
    expected[:8] = -1024
    np.testing.assert_array_equal(read_scan(save_volume(tmp_path / "scan.nii", padded, SCAN.affine)).hu, expected)


def test_fourth_axis_must_be_singleton(tmp_path):
    assert_scans_equal(read_scan(save_volume(tmp_path / "one.nii", SCAN.hu[..., None], SCAN.affine)), SCAN)
    with pytest.raises(InputError, match=r"two\.nii: it contains 2 volumes"):
        read_scan(save_volume(tmp_path / "two.nii", np.stack([SCAN.hu] * 2, -1), SCAN.affine))


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
@pytest.mark.parametrize("truncate_at", [0, 100, 2000, -1])
def test_truncated_file_raises(tmp_path, name, truncate_at):
    path = save_volume(tmp_path / name, SCAN.hu, SCAN.affine)
    path.write_bytes(path.read_bytes()[:truncate_at])
    with pytest.raises(InputError, match=f"{name}: the file is truncated or corrupt"):
        read_scan(path)


def test_bit_flip_raises(tmp_path):
    path = save_volume(tmp_path / "scan.nii.gz", SCAN.hu, SCAN.affine)
    original_bytes = path.read_bytes()
    for offset in np.random.default_rng(0).integers(1000, len(original_bytes) - 20, 10):
        path.write_bytes(original_bytes[:offset] + bytes([original_bytes[offset] ^ 4]) + original_bytes[offset + 1 :])
        with pytest.raises(InputError, match="corrupt"):
            read_scan(path)


def test_multi_member_gzip_is_read_completely(nifti_path):
    data = nifti_path.read_bytes()
    path = nifti_path.with_suffix(".nii.gz")
    path.write_bytes(b"".join(gzip.compress(data[start : start + 50_000], 1) for start in range(0, len(data), 50_000)))
    assert_scans_equal(read_scan(path), SCAN)


def test_qform_is_used_without_sform(tmp_path):
    values, affine = reorient_volume(SCAN.hu, SCAN.affine, "LAS")
    image = nib.Nifti1Image(values, None)
    image.set_qform(affine, 1)
    nib.save(image, tmp_path / "scan.nii")
    assert_scans_equal(read_scan(tmp_path / "scan.nii"), SCAN)


def test_conflicting_qform_and_sform_require_orientation_override(tmp_path):
    image = nib.Nifti1Image(SCAN.hu, np.diag([-1, 1, 1, 1]) @ SCAN.affine)
    image.set_qform(SCAN.affine, 1)
    nib.save(image, tmp_path / "scan.nii")
    with pytest.raises(InputError, match=r"qform says RAS, the sform LAS.*reading\.orientation"):
        read_scan(tmp_path / "scan.nii")
    assert_scans_equal(read_scan(tmp_path / "scan.nii", ReadingSettings(orientation="RAS")), SCAN)


@pytest.mark.parametrize("axes", ["LPS", "ASL"])
def test_missing_orientation_raises_unless_overridden(tmp_path, axes):
    path = edit_header(
        save_volume(tmp_path / "scan.nii", *reorient_volume(SCAN.hu, SCAN.affine, axes)), qform_code=0, sform_code=0
    )
    with pytest.raises(InputError, match=r"no orientation.*reading\.orientation"):
        read_scan(path)
    actual = read_scan(path, ReadingSettings(orientation=axes.lower()))
    np.testing.assert_array_equal(actual.hu, SCAN.hu)
    np.testing.assert_allclose(actual.affine[:3, :3], SCAN.affine[:3, :3], atol=1e-4)


def test_orientation_rule_overrides_only_matching_headers(tmp_path, nifti_path):
    mislabeled_path = save_volume(tmp_path / "wrong.nii", SCAN.hu[:, ::-1], np.diag([-1, 1, 1, 1]) @ SCAN.affine)
    for path in (nifti_path, mislabeled_path):
        np.testing.assert_array_equal(read_scan(path, ReadingSettings(orientation="LAS=RPS, none=LPI")).hu, SCAN.hu)


@pytest.mark.parametrize("orientation", ["LRS", "LP", "XYZ", "LAS=", "up=RAS"])
def test_invalid_orientation_raises(orientation):
    with pytest.raises(InputError, match=r"reading\.orientation: give three letters"):
        ReadingSettings.parse({"orientation": orientation}, "config.yaml", "reading")


@pytest.mark.parametrize(("code", "mm_per_unit"), [(0, 1), (1, 1000), (2 + 8, 1), (3, 0.001)])
def test_spatial_units_are_converted_to_mm(tmp_path, code, mm_per_unit):
    path = save_volume(tmp_path / "scan.nii", SCAN.hu, np.diag([1 / mm_per_unit] * 3 + [1]) @ SCAN.affine)
    assert_scans_equal(read_scan(edit_header(path, xyzt_units=code)), SCAN)


def test_header_without_spacing_raises(nifti_path):
    with pytest.raises(InputError, match="no usable voxel spacing"):
        read_scan(edit_header(nifti_path, srow_z=0))


def test_nan_voxels_are_counted_and_can_be_read_as_air(tmp_path):
    hu = SCAN.hu.copy()
    hu[0, 1, :3] = np.nan
    path = save_volume(tmp_path / "scan.nii", hu, SCAN.affine, np.float32)
    with pytest.raises(InputError, match=r"3 of its voxels are NaN.*reading\.nan_is_air"):
        read_scan(path)
    np.testing.assert_array_equal(read_scan(path, ReadingSettings(nan_is_air=True)).hu, np.nan_to_num(hu, nan=-1024))


@pytest.mark.parametrize(("shift", "padding"), [(1024, 0), (1024, -2000), (1024, -1024), (-1024, -3024)])
def test_shifted_values_error_suggests_the_correct_offset(tmp_path, shift, padding):
    hu = SCAN.hu + shift
    hu[:2] = padding
    path = save_volume(tmp_path / "scan.nii", hu, SCAN.affine)
    with pytest.raises(InputError, match=f"not Hounsfield units.*reading.hu_offset: {-shift} "):
        read_scan(path)
    np.testing.assert_array_equal(read_scan(path, ReadingSettings(hu_offset=-shift)).hu[2:], SCAN.hu[2:])


def test_offset_on_scan_already_in_hu_raises(nifti_path):
    with pytest.raises(InputError, match=r"reading\.hu_offset: 0 "):
        read_scan(nifti_path, ReadingSettings(hu_offset=-1024))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.interp(SCAN.hu, (-1000, 400), (0, 1)), "scaled to 0-1"),
        (np.interp(SCAN.hu, (-1000, 400), (0, 255)), "scaled to 0-255"),
        ((SCAN.hu - SCAN.hu.mean()) / SCAN.hu.std(), "scaled to a small range"),
        (SCAN.hu.clip(-160, 240), "cut to a window"),
        (SCAN.hu * 0, "blank"),
    ],
)
def test_non_hu_values_error_names_the_cause(tmp_path, values, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(save_volume(tmp_path / "scan.nii", values, SCAN.affine, np.float32))


def test_oversized_shape_raises_before_reading_voxels(nifti_path):
    with pytest.raises(InputError, match=r"30000 x 30000 x 30000.*reading\.max_voxels"):
        read_scan(edit_header(nifti_path, dim=[3, 30000, 30000, 30000, 1, 1, 1, 1]))


def test_missing_and_unsupported_file_errors_name_the_path(tmp_path):
    (tmp_path / "notes.txt").write_text("no scan")
    for name, cause in {"missing.nii": "no such file", "notes.txt": "format is unknown", "": "no DICOM images"}.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_scan(tmp_path / name)


def test_nifti_job_with_two_sided_mask_imports_no_heavy_library(tmp_path, nifti_path):
    mask_path = save_volume(tmp_path / "mask.nii", get_test_chest()[1], SCAN.affine)
    program = (
        "import sys; from tbpipe.imaging.lungs import read_lungs;"
        "from tbpipe.imaging.scan_metrics import compute_scan_metrics;"
        "compute_scan_metrics(*read_lungs(*sys.argv[1:])); print(*sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, nifti_path, mask_path], check=True, capture_output=True, text=True
    )
    assert not {"SimpleITK", "scipy.ndimage", "pandas", "sklearn", "torch"} & set(result.stdout.split())
