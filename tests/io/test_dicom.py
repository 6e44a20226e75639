import locale
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import ImplicitVRLittleEndian, RLELossless, XRayRadiationDoseSRStorage

from tbpipe.errors import InputError
from tbpipe.imaging.reading import read_scan
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import Scan
from tbpipe.io.formats import list_scan_files
from tests.imaging.chests import assert_scans_equal, get_real_ct_directory, get_test_chest, reorient_volume
from tests.imaging.dicom_writer import write_multiframe, write_series

SCAN = Scan(get_test_chest()[0].hu[::3, ::2, 8:20], get_test_chest()[0].affine)
HU, AFFINE = reorient_volume(SCAN.hu, SCAN.affine, "LPS")
CORONAL = reorient_volume(SCAN.hu[:, :1], SCAN.affine, "LIP")


def update_tags(path, **tags):
    image = pydicom.dcmread(path)
    image.update(tags)
    image.save_as(path)


@pytest.mark.parametrize("axes", ["LPS", "LPI", "RAS", "RPS", "LIP", "PIR"])
def test_any_plane_and_direction_gives_the_same_scan(tmp_path, axes):
    write_series(tmp_path, *reorient_volume(SCAN.hu, SCAN.affine, axes))
    assert_scans_equal(read_scan(tmp_path), SCAN)


def test_slices_are_ordered_by_position_among_scouts_notes_and_reports(tmp_path):
    uid = write_series(tmp_path, HU, AFFINE, InstanceNumber=1)
    for path, index in zip(sorted(tmp_path.iterdir()), np.random.default_rng(0).permutation(12), strict=True):
        path.rename(tmp_path / f"IM{index}")
    write_series(tmp_path, *CORONAL, name="scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(tmp_path, *CORONAL, name="key image", SeriesInstanceUID=uid)
    write_series(tmp_path, *CORONAL, name="dose.dcm", SOPClassUID=XRayRadiationDoseSRStorage, PixelData=None, Rows=None)
    (tmp_path / "README").write_text("Exported from the archive")
    assert_scans_equal(read_scan(tmp_path), SCAN)


def test_gantry_tilt_shears_the_affine(tmp_path):
    affine = SCAN.affine.copy()
    affine[1:3, 1] = affine[1, 1] * np.array([np.cos(np.radians(15)), np.sin(np.radians(15))])
    write_series(tmp_path, *reorient_volume(SCAN.hu, affine, "LPS"))
    assert_scans_equal(read_scan(tmp_path), Scan(SCAN.hu, affine))


def test_per_slice_intercept_is_applied(tmp_path):
    write_series(tmp_path, HU + 1024, AFFINE, intercept=[0, 1024] * 6)
    assert_scans_equal(read_scan(tmp_path, ReadingSettings(hu_offset=-1024)), SCAN)
    for index, path in enumerate(sorted(tmp_path.iterdir())):
        update_tags(path, RescaleIntercept=0 if index % 2 else -1024, RescaleSlope=0 if index == 3 else 1)
    assert_scans_equal(read_scan(tmp_path), SCAN)


def test_multiple_full_series_are_listed_and_selected_by_uid(tmp_path):
    first_uid = write_series(tmp_path, HU, AFFINE, SeriesDescription="Lung")
    write_series(tmp_path, HU[:, :, :3], AFFINE, name="preview{}")
    write_series(tmp_path, HU, AFFINE, name="pet{}", Modality="PT")
    assert_scans_equal(read_scan(tmp_path), SCAN)
    second_uid = write_series(tmp_path, HU + 1, AFFINE, name="b{}")
    with pytest.raises(InputError, match=rf"2 series: {first_uid} \(Lung, 12 images\); {second_uid}.*`series` column"):
        read_scan(tmp_path)
    np.testing.assert_array_equal(read_scan(tmp_path, series=second_uid).hu, SCAN.hu + 1)
    with pytest.raises(InputError, match=f"no series 1.2.3.*{first_uid}"):
        read_scan(tmp_path, series="1.2.3")


def test_missing_slice_error_names_adjacent_files(tmp_path):
    write_series(tmp_path, HU, AFFINE)
    (tmp_path / "0005.dcm").unlink()
    with pytest.raises(InputError, match=r"slice is missing: 0004\.dcm and 0006\.dcm"):
        read_scan(tmp_path)


def test_duplicate_slice_error_names_both_files(tmp_path):
    write_series(tmp_path, HU, AFFINE)
    shutil.copy(tmp_path / "0005.dcm", tmp_path / "copy.dcm")
    with pytest.raises(InputError, match=r"duplicated: 0005\.dcm and copy\.dcm"):
        read_scan(tmp_path)


def test_rounded_positions_are_accepted_and_uneven_spacing_raises(tmp_path):
    write_series(tmp_path, HU, AFFINE)
    for index, path in enumerate(sorted(tmp_path.iterdir())):
        update_tags(path, ImagePositionPatient=[0, 0, round(index * 0.625, 1)])
    assert read_scan(tmp_path).spacing_mm[2] == pytest.approx(0.625, abs=0.01)
    update_tags(tmp_path / "0011.dcm", ImagePositionPatient=[0, 0, 6.5])
    with pytest.raises(InputError, match="unevenly spaced"):
        read_scan(tmp_path)


@pytest.mark.parametrize("truncate_at", [0, 60, 140, 400, -300, -1])
def test_truncated_last_file_error_names_the_file(tmp_path, truncate_at):
    write_series(tmp_path, HU, AFFINE, name="IM{}")
    last_path = tmp_path / "IM11"
    last_path.write_bytes(last_path.read_bytes()[:truncate_at])
    with pytest.raises(InputError, match="truncated or corrupt: IM11"):
        read_scan(tmp_path)


def test_corrupt_file_in_another_series_is_ignored(tmp_path):
    uid = write_series(tmp_path, HU, AFFINE)
    write_series(tmp_path, HU, AFFINE, name="other{}")
    (tmp_path / "other3").write_bytes((tmp_path / "other3").read_bytes()[:-100])
    assert_scans_equal(read_scan(tmp_path, series=uid), SCAN)


@pytest.mark.parametrize("tag", ["ImageOrientationPatient", "ImagePositionPatient", "PixelSpacing"])
def test_missing_geometry_error_names_the_tag(tmp_path, tag):
    write_series(tmp_path, HU, AFFINE, **{tag: None})
    with pytest.raises(InputError, match=f"0000.dcm has no usable {tag}"):
        read_scan(tmp_path)


def test_last_slice_with_different_pixel_spacing_raises(tmp_path):
    write_series(tmp_path, HU, AFFINE)
    update_tags(tmp_path / "0011.dcm", PixelSpacing=[1, 1])
    with pytest.raises(InputError, match=r"differ from the rest.*0011\.dcm"):
        read_scan(tmp_path)


def test_single_slice_other_modality_and_too_many_voxels_raise(tmp_path):
    write_series(tmp_path, HU, AFFINE)
    with pytest.raises(InputError, match=r"single slice.*directory"):
        read_scan(tmp_path / "0000.dcm")
    with pytest.raises(InputError, match=r"reading\.max_voxels"):
        read_scan(tmp_path, ReadingSettings(max_voxels=1000))
    write_series(tmp_path, HU, AFFINE, Modality="MR")
    with pytest.raises(InputError, match="MR, not CT"):
        read_scan(tmp_path)


@pytest.mark.parametrize("frames", [range(12), range(11, -1, -1), np.random.default_rng(0).permutation(12)])
@pytest.mark.parametrize("intercept", [-1024, [-1024, 0, -1000] * 4])
def test_multiframe_file_is_ordered_and_rescaled_per_frame(tmp_path, frames, intercept):
    write_multiframe(tmp_path / "IM1", HU, AFFINE, frames=frames, intercept=intercept)
    assert_scans_equal(read_scan(tmp_path / "IM1"), SCAN)
    image = pydicom.dcmread(tmp_path / "IM1")
    image.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    image.save_as(tmp_path / "IM1")
    assert_scans_equal(read_scan(tmp_path), SCAN)


def test_missing_frame_error_names_adjacent_frames(tmp_path):
    write_multiframe(tmp_path / "a.dcm", HU, AFFINE, frames=[0, 1, 2, 4, 5])
    with pytest.raises(InputError, match=r"missing: a\.dcm frame 3 and a\.dcm frame 4"):
        read_scan(tmp_path / "a.dcm")


@pytest.mark.parametrize("codec", ["RLE", "JPEG", "JPEG2000"])
def test_lossless_compression_reads_exactly(tmp_path, codec):
    write_series(tmp_path, HU, AFFINE, intercept=0)
    original_locale = locale.setlocale(locale.LC_CTYPE)
    for path in tmp_path.iterdir():
        if codec == "RLE":
            image = pydicom.dcmread(path)
            image.compress(RLELossless)
            image.save_as(path)
        else:
            writer = sitk.ImageFileWriter()
            writer.SetFileName(str(path))
            writer.KeepOriginalImageUIDOn()
            writer.UseCompressionOn()
            writer.SetCompressor(codec)
            writer.Execute(sitk.ReadImage(str(path)))
        assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    locale.setlocale(locale.LC_CTYPE, original_locale)  # SimpleITK's writer resets it for the whole process
    assert_scans_equal(read_scan(tmp_path), SCAN)
    assert locale.setlocale(locale.LC_CTYPE) == original_locale


def test_list_scan_files_returns_all_non_hidden_files(tmp_path):
    write_series(tmp_path, HU[:, :, :2], AFFINE)
    (tmp_path / ".DS_Store").touch()
    assert list_scan_files(tmp_path) == [tmp_path / "0000.dcm", tmp_path / "0001.dcm"]


def test_real_series_matches_pydicom():
    directory = next((get_real_ct_directory() / "dicom").glob("*/"))
    images = sorted(map(pydicom.dcmread, directory.glob("*.dcm")), key=lambda image: image.ImagePositionPatient[2])
    hu = np.stack([image.pixel_array * image.RescaleSlope + image.RescaleIntercept for image in images]).T
    np.testing.assert_array_equal(read_scan(directory).hu, np.maximum(hu[::-1, ::-1], -1024))
