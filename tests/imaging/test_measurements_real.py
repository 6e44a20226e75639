"""Plausibility on real patients. They have lung cancer, but no effusion, no cavity and only specks of calcium."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from benchmarks.alterations import add_colon_gas, consolidate_lung, sharpen_scan
from tbpipe.imaging.masks import read_mask
from tbpipe.imaging.measurements.lungs import measure_lungs
from tbpipe.imaging.morphology import dilate_by_radius
from tbpipe.imaging.reading import read_scan
from tbpipe.imaging.scan import LEFT, RIGHT, Scan
from tbpipe.imaging.segmentation import segment_lungs

REAL_CT = Path(os.environ.get("TBPIPE_REAL_CT", ""))
PATIENTS = (101, 102, 201, 202)

pytestmark = pytest.mark.skipif("TBPIPE_REAL_CT" not in os.environ, reason="TBPIPE_REAL_CT is not set")


@cache
def load_patient(patient):
    scan = read_scan(REAL_CT / f"lctsc/scans/LCTSC-Test-S1-{patient}.nii.gz")
    return scan, read_mask(REAL_CT / f"lctsc/masks/LCTSC-Test-S1-{patient}.nii.gz", scan)


def assert_no_false_findings(values, max_involved_pct=2):
    assert np.isfinite(list(values.values())).all()
    assert values["total_calcified_ml"] < 1, "ribs, spine and vessels are not calcification"
    assert values["total_cavity_ml"] == 0, "airways are not cavities"
    assert values["total_fluid_ml"] < 10, "liver, heart and back muscles are not fluid"
    assert values["involved_pct"] < max_involved_pct, "vessels are not lesions"


@pytest.mark.parametrize("patient", PATIENTS)
def test_normal_anatomy_has_no_findings(patient):
    scan, mask = load_patient(patient)
    values = measure_lungs(scan, mask)
    assert_no_false_findings(values)
    assert values["total_volume_ml"] == pytest.approx(np.count_nonzero(mask) * scan.voxel_ml, rel=0.03)
    assert 30 < values["blood_hu"] < 70
    assert values["max_pleural_gap_mm"] < 7


@pytest.mark.parametrize("patient", PATIENTS)
def test_normal_anatomy_has_no_findings_with_a_dilated_mask(patient):
    scan, mask = load_patient(patient)
    dilated_mask = mask.copy()
    for side in (RIGHT, LEFT):
        dilated_mask[dilate_by_radius(mask == side, 3, scan.spacing_mm) & (mask == 0)] = side
    assert_no_false_findings(measure_lungs(scan, dilated_mask))


@pytest.mark.parametrize("patient", PATIENTS)
def test_normal_anatomy_has_no_findings_with_thicker_slices(patient):
    scan, mask = load_patient(patient)
    end = scan.hu.shape[2] // 2 * 2
    thick_scan = Scan((scan.hu[..., 0:end:2] + scan.hu[..., 1:end:2]) / 2, scan.affine @ np.diag([1, 1, 2, 1]))
    assert_no_false_findings(measure_lungs(thick_scan, mask[..., 0:end:2]))


@pytest.mark.parametrize(("gain", "noise_hu"), [(0, 80), (2, 60)], ids=["noise", "sharp kernel"])
def test_noise_and_sharp_kernels_add_no_calcium_or_nodules(gain, noise_hu):
    scan, mask = load_patient(101)
    expected = measure_lungs(scan, mask)
    values = measure_lungs(sharpen_scan(scan, gain, noise_hu), mask)
    assert values["total_calcified_ml"] <= expected["total_calcified_ml"]
    assert values["total_nodule_count"] <= expected["total_nodule_count"]


def test_more_consolidation_raises_the_burden():
    scan, mask = load_patient(101)
    burden_points = [measure_lungs(scan, mask)["burden_points"]]
    for height_fraction in (0.25, 0.6, 1):
        solid_scan, region = consolidate_lung(scan, mask, LEFT, height_fraction)
        values = measure_lungs(solid_scan, mask)
        assert values["left_lesion_ml"] == pytest.approx(region.sum() * scan.voxel_ml, rel=0.2)
        burden_points.append(values["burden_points"])
    assert (np.diff(burden_points) > 0).all()


def test_a_computed_mask_includes_a_solid_apex_and_a_solid_lung_is_not_measured():
    scan, mask = load_patient(101)
    solid_scan, apex = consolidate_lung(scan, mask, RIGHT, 0.25)
    assert (segment_lungs(solid_scan)[apex] == RIGHT).mean() > 0.7
    solid_scan, _ = consolidate_lung(scan, mask, LEFT, 1)
    values = measure_lungs(solid_scan, segment_lungs(solid_scan))
    assert np.isnan([values["left_lesion_ml"], values["burden_points"]]).all()


def test_a_distended_colon_is_not_lung():
    scan, mask = load_patient(102)
    colon_scan, gas = add_colon_gas(scan, mask)
    lungs = segment_lungs(colon_scan)
    assert gas.sum() * scan.voxel_ml > 1490
    assert np.count_nonzero(lungs[gas]) * scan.voxel_ml < 15
    assert np.count_nonzero(lungs) == pytest.approx(np.count_nonzero(mask), rel=0.05)


def test_the_mass_in_a_series_of_8_mm_slices_is_dense_and_on_the_right():
    scan = read_scan(REAL_CT / "dicom/Lung_Dx-A0002_B70f")
    values = measure_lungs(scan, segment_lungs(scan))
    assert_no_false_findings(values, max_involved_pct=10)
    assert values["left_lesion_ml"] < 0.6 * values["right_lesion_ml"]
    assert values["right_dense_ml"] > 15
    assert values["left_dense_ml"] < 2
