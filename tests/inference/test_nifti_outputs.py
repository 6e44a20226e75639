"""NIfTI outputs overlay their scan's file. SimpleITK, the reader of 3D Slicer and ITK-SNAP, is the reference."""

from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import tbpipe
from tbpipe.datasets.phantom import Chest, render_chest
from tbpipe.imaging.nifti_writer import NiftiEncoder, compute_stored_index
from tests.imaging.dicom_writer import write_series

ORIENTATIONS = [
    list(zip(axes, directions, strict=True))
    for axes in permutations(range(3))
    for directions in product((1, -1), repeat=3)
]
MARKER_HU = 2000


@pytest.fixture(scope="module")
def image():
    """A coarse chest in which one voxel is marked, off center along every axis."""
    scan, _ = render_chest(Chest(), spacing_mm=(6, 7, 9))
    hu = np.rint(scan.hu).astype(np.int16)
    hu[11, 17, 23] = MARKER_HU
    return nibabel.Nifti1Image(hu, scan.affine)


def read_itk_image(path):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if path.is_dir() else path)


def assert_overlays(image_path, settings=None):
    """Encode the scan's air, and check that it is on the file's grid and covers the file's air."""
    scan = tbpipe.read_scan(image_path, tbpipe.ReadingSettings(**settings or {}))
    output_path = image_path.with_name("output.nii.gz")
    output_path.write_bytes(NiftiEncoder(scan, image_path).encode(scan.hu < -400))
    expected = read_itk_image(image_path)
    actual = read_itk_image(output_path)
    assert actual.GetSize() == expected.GetSize()
    for getter in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(actual, getter)() == pytest.approx(getattr(expected, getter)(), abs=1e-3), getter
    assert np.array_equal(sitk.GetArrayFromImage(actual), sitk.GetArrayFromImage(expected) < -400)
    assert expected[compute_stored_index(scan, np.unravel_index(scan.hu.argmax(), scan.hu.shape))] == MARKER_HU
    return nibabel.load(output_path).header


def rotate_image(image):
    rotation = np.eye(4)
    rotation[:3, :3] = Rotation.from_euler("xz", (12, -17), degrees=True).as_matrix()
    return nibabel.Nifti1Image(np.asarray(image.dataobj), rotation @ image.affine)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_an_output_overlays_its_scan_in_all_48_orientations(image, tmp_path, suffix):
    stored_axes = set()
    for orientation in ORIENTATIONS:
        nibabel.save(image.as_reoriented(orientation), tmp_path / "scan.nii.gz")
        if suffix == ".nrrd":
            sitk.WriteImage(sitk.ReadImage(tmp_path / "scan.nii.gz"), tmp_path / "scan.nrrd")
        header = assert_overlays(tmp_path / f"scan{suffix}")
        assert min(header["qform_code"], header["sform_code"]) > 0
        assert header.get_qform() == pytest.approx(header.get_sform(), abs=0.01)
        stored_axes.add(nibabel.aff2axcodes(header.get_sform()))
    assert len(stored_axes) == 48


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha"])
@pytest.mark.parametrize("settings", [{}, {"orientation": "SLP"}], ids=["header", "overridden"])
def test_an_output_overlays_an_oblique_scan_regardless_of_reading_settings(image, tmp_path, suffix, settings):
    nibabel.save(rotate_image(image).as_reoriented(ORIENTATIONS[29]), tmp_path / "source.nii.gz")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "source.nii.gz"), tmp_path / f"scan{suffix}")
    assert_overlays(tmp_path / f"scan{suffix}", settings)


@pytest.mark.parametrize("is_oblique", [False, True])
def test_an_output_overlays_a_dicom_series(image, tmp_path, is_oblique):
    stored = (rotate_image(image) if is_oblique else image).as_reoriented([[0, -1], [1, -1], [2, -1]])
    write_series(tmp_path / "series", np.asarray(stored.dataobj), stored.affine)
    assert_overlays(tmp_path / "series")


@pytest.mark.parametrize("defect", ["no orientation", "no sform", "contradiction", "different origins", "meters"])
def test_an_output_overlays_a_scan_with_an_irregular_header(image, tmp_path, defect):
    affine = np.diag([1e-3, 1e-3, 1e-3, 1]) @ image.affine if defect == "meters" else image.affine
    shifted = affine + np.outer([40, 0, 0, 0], [0, 0, 0, 1])
    qform = {"contradiction": np.diag([-1, 1, 1, 1]) @ affine, "different origins": shifted}.get(defect, affine)
    stored = nibabel.Nifti1Image(np.asarray(image.dataobj), None)
    stored.set_qform(qform, code=0 if defect == "no orientation" else 1)
    stored.set_sform(affine, code=0 if defect in ("no orientation", "no sform") else 2)
    stored.header.set_xyzt_units("meter" if defect == "meters" else "mm")
    nibabel.save(stored, tmp_path / "scan.nii.gz")
    assert_overlays(tmp_path / "scan.nii.gz", {"orientation": "RAS"})


def test_a_nifti_2_scan_gets_a_nifti_1_output(image, tmp_path):
    stored = image.as_reoriented(ORIENTATIONS[13])
    nibabel.save(nibabel.Nifti2Image(np.asarray(stored.dataobj), stored.affine), tmp_path / "scan.nii")
    scan = tbpipe.read_scan(tmp_path / "scan.nii")
    (tmp_path / "output.nii.gz").write_bytes(NiftiEncoder(scan, tmp_path / "scan.nii").encode(scan.hu < -400))
    output = nibabel.load(tmp_path / "output.nii.gz")
    assert output.affine == pytest.approx(stored.affine)
    assert np.array_equal(output.dataobj, np.asarray(stored.dataobj) < -400)


@pytest.mark.parametrize("is_overridden", [False, True])
def test_a_written_mask_reads_back_unchanged_in_all_48_orientations(tmp_path, is_overridden):
    source, expected_mask = render_chest(Chest(), spacing_mm=(6, 7, 9))
    for orientation in ORIENTATIONS:
        stored = nibabel.Nifti1Image(source.hu, source.affine).as_reoriented(orientation)
        axes = "".join(nibabel.aff2axcodes(stored.affine))
        affine = np.diag([*stored.header.get_zooms(), 1]) if is_overridden else stored.affine
        nibabel.save(nibabel.Nifti1Image(np.asarray(stored.dataobj), affine), tmp_path / "scan.nii")
        settings = tbpipe.ReadingSettings(orientation=axes if is_overridden else None)
        scan = tbpipe.read_scan(tmp_path / "scan.nii", settings)
        (tmp_path / "lungs.nii.gz").write_bytes(NiftiEncoder(scan, tmp_path / "scan.nii").encode(expected_mask))
        assert np.array_equal(tbpipe.read_mask(tmp_path / "lungs.nii.gz", scan, settings), expected_mask), axes
