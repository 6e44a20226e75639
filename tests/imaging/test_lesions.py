"""The rows of lesions.csv, for lesions of known size and position."""

from functools import cache

import numpy as np
import pytest

from tbpipe.datasets.phantom import Cavity, Chest, Lesion, render_chest
from tbpipe.imaging.measurements.lungs import Examination
from tbpipe.imaging.scan import Scan

THICK_CAVITY = Cavity("left", (0, 0, 55), (13, 10, 10), wall_mm=8)
THIN_CAVITY = Cavity("right", (15, 10, 50), (9, 9, 9), wall_mm=3)
NODULE = Lesion("left", (25, 30, 10), (6, 6, 6))
CALCIFICATION = Lesion("right", (30, 30, 5), (5, 5, 5), hu=800)
CHEST = Chest(lesions=(THICK_CAVITY, THIN_CAVITY, NODULE, CALCIFICATION))


@cache
def examine_chest():
    scan, mask = render_chest(CHEST, (1, 1, 2.5), noise_hu=10)
    return scan, mask, Examination(scan, mask)


@pytest.mark.parametrize(
    ("lesion_type", "expected", "zone"),
    [
        ("cavity", THICK_CAVITY, "upper"),
        ("cavity", THIN_CAVITY, "upper"),
        ("nodule", NODULE, "middle"),
        ("calcification", CALCIFICATION, "middle"),
    ],
)
def test_a_lesion_has_its_known_position_and_size(lesion_type, expected, zone):
    scan, _, examination = examine_chest()
    (lesion,) = [row for row in examination.lesions() if (row.type, row.side) == (lesion_type, expected.side)]
    assert lesion.zone == zone
    assert lesion.position_mm == pytest.approx(CHEST.compute_lesion_center_mm(expected), abs=1)
    assert scan.affine[:3] @ [*lesion.voxel, 1] == pytest.approx(lesion.position_mm, abs=1.3)
    assert lesion.diameter_mm == pytest.approx(2 * max(expected.radii_mm), abs=2.5)
    assert lesion.volume_ml == pytest.approx(expected.volume_ml, rel=0.25)
    assert lesion.mean_hu == pytest.approx(-1000 if lesion_type == "cavity" else expected.hu, abs=200)
    assert lesion.wall_thickness_mm == pytest.approx(getattr(expected, "wall_mm", np.nan), abs=1, nan_ok=True)


def test_lesion_rows_sum_to_the_measurements():
    examination = examine_chest()[2]
    values = examination.measurements()
    lesions = examination.lesions()
    assert sum(lesion.type == "nodule" for lesion in lesions) == values["total_nodule_count"] > 0
    for lesion_type, finding in (("cavity", "cavity"), ("nodule", "nodular"), ("calcification", "calcified")):
        volume_ml = sum(lesion.volume_ml for lesion in lesions if lesion.type == lesion_type)
        assert volume_ml == pytest.approx(values[f"total_{finding}_ml"])


def test_an_invalid_finding_has_no_rows_and_no_region():
    scan, mask, _ = examine_chest()
    examination = Examination(Scan(np.minimum(scan.hu, 250), scan.affine), mask)
    assert {lesion.type for lesion in examination.lesions()} == {"cavity", "nodule"}
    assert "calcified" not in examination.regions()
