from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tbpipe.io.dicom_series import Series, find_series, select_series
from tests.imaging.chests import reorient_volume
from tests.imaging.dicom_writer import write_multiframe, write_series

HU = np.zeros((4, 4, 4))
AFFINE = np.diag([-1, -1, 2.5, 1])
THICK = Series(Path(), "9", "P", "1", "", "", "Thorax", "CT", 60, 60, 5, True, "ORIGINAL\\PRIMARY\\AXIAL", "B70f", None)
THIN = replace(THICK, uid="1", slices=300, thickness_mm=1)


def test_nested_exports_are_traversed_and_summarized(tmp_path):
    visit = tmp_path / "Иванов" / "2020"
    tags = {"PatientID": "Иванов", "SpecificCharacterSet": "ISO_IR 144", "AccessionNumber": "007"}
    uid = write_series(visit / "a", HU, AFFINE, StudyInstanceUID="1.2", ConvolutionKernel="B70f", **tags)
    write_series(visit / "b", *reorient_volume(HU, np.eye(4), "LIP"))
    write_multiframe(visit / "c" / "IM1", HU, AFFINE)
    write_series(visit / "d", HU, AFFINE)
    (visit / "d" / "0001.dcm").unlink()
    (visit / "e").mkdir()
    (visit / "e" / "0000.dcm").touch()
    (visit / "loop").symlink_to(tmp_path)
    visited = []

    axial, coronal, enhanced, incomplete, corrupt = find_series(tmp_path, visited.append)

    image_type = "ORIGINAL\\PRIMARY\\AXIAL"
    expected_fields = ("Иванов", "1.2", "20200131", "007", "", "CT", 4, 4, 2.5, True, image_type, "B70f", None)
    assert axial == Series(visit / "a", uid, *expected_fields)
    assert not coronal.is_axial
    assert (enhanced.file_count, enhanced.slices, enhanced.thickness_mm) == (1, 4, 2.5)
    assert "slice is missing" in incomplete.error_message
    assert "0000.dcm" in corrupt.error_message
    assert len(visited) == 8


def test_thinnest_series_is_selected_in_any_order():
    for visit in ([THICK, THIN], [THIN, THICK]):
        selected, reasons = select_series(visit)
        assert selected == THIN
        assert "thicker" in reasons["9"]
        assert "best of 2" in reasons["1"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"modality": "PT"}, "PT, not CT"),
        ({"is_axial": False}, "not axial"),
        ({"error_message": "a slice is missing"}, "a slice is missing"),
        ({"slices": 3}, "only 3 slices"),
        ({"slices": 80}, "covers less"),
        ({"description": "Lung_MIP 1.0"}, "projection"),
        ({"description": "Abdomen 1.0"}, "another body part"),
        ({"image_type": "DERIVED\\SECONDARY"}, "derived"),
    ],
)
def test_thin_series_is_rejected_with_reason(changes, reason):
    selected, reasons = select_series([replace(THIN, **changes), THICK])
    assert selected == THICK
    assert reason in reasons["1"]


def test_visit_without_usable_series_selects_none():
    assert select_series([replace(THIN, is_axial=False)]) == (None, {"1": "it is not axial"})
