"""Known volumes in synthetic chests. These are regression tests, and do not validate accuracy on patients."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tbpipe.datasets.phantom import Cavity, Chest, Lesion, Lung, render_chest
from tbpipe.imaging.measurements.lungs import Examination, measure_lungs
from tbpipe.imaging.measurements.side import FINDINGS
from tbpipe.imaging.morphology import dilate_by_radius
from tbpipe.imaging.scan import LEFT, RIGHT, Scan

MASS = Lesion("right", (5, 10, 55), (16, 12, 14))
CALCIUM = Lesion("right", (25, 25, -15), (7, 7, 7), hu=800)
CAVITY = Cavity("left", (0, 0, 55), (13, 10, 12), wall_mm=4)
GROUND_GLASS = Lesion("left", (25, -30, -35), (18, 15, 16), hu=-520)
DISEASED_CHEST = Chest(right=Lung(effusion_mm=25), lesions=(MASS, CALCIUM, CAVITY, GROUND_GLASS))
STANDARD_SPACING_MM = (1.5, 1.5, 3)
COARSE_SPACING_MM = (3, 3, 5)

PROTOCOLS = {
    "1 mm": (DISEASED_CHEST, (1.5, 1.5, 1), 0),
    "3 mm": (DISEASED_CHEST, STANDARD_SPACING_MM, 0),
    "5 mm": (DISEASED_CHEST, (1.2, 1.2, 5), 0),
    "8 mm": (DISEASED_CHEST, (1.5, 1.5, 8), 0),
    "noise": (DISEASED_CHEST, STANDARD_SPACING_MM, 50),
    "contrast": (replace(DISEASED_CHEST, blood_hu=350), STANDARD_SPACING_MM, 20),
}

render_chest_cached = cache(render_chest)


@cache
def measure_chest(chest, spacing_mm, noise_hu):
    return measure_lungs(*render_chest_cached(chest, spacing_mm, noise_hu))


def compute_lung_ml(chest, side):
    scan, mask = render_chest_cached(chest, STANDARD_SPACING_MM, 0)
    return (mask == side).sum() * scan.voxel_ml


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_findings_have_their_known_volumes_sides_and_zones(protocol):
    values = measure_chest(*PROTOCOLS[protocol])
    assert values["right_volume_ml"] == pytest.approx(compute_lung_ml(DISEASED_CHEST, RIGHT), rel=0.01)
    assert values["left_volume_ml"] == pytest.approx(compute_lung_ml(DISEASED_CHEST, LEFT), rel=0.01)
    assert values["left_median_hu"] == pytest.approx(DISEASED_CHEST.lung_hu, abs=5)
    assert values["right_upper_dense_ml"] == pytest.approx(MASS.volume_ml, rel=0.05)
    assert values["left_cavity_ml"] == pytest.approx(CAVITY.volume_ml, rel=0.1)
    # Opacities are outlined with a margin of 2 to 3 mm, as radiologists draw them, which doubles a small one.
    assert 1 < (values["left_lower_lesion_ml"] + values["left_middle_lesion_ml"]) / GROUND_GLASS.volume_ml < 2.2
    assert values["right_calcified_ml"] == pytest.approx(CALCIUM.volume_ml, rel=0.35)
    assert values["right_peak_hu"] == pytest.approx(CALCIUM.hu, rel=0.12)
    assert values["right_pleural_gap_mm"] == pytest.approx(DISEASED_CHEST.right.effusion_mm, abs=3)
    assert (
        1 < values["right_fluid_ml"] / (compute_lung_ml(Chest(), RIGHT) - compute_lung_ml(DISEASED_CHEST, RIGHT)) < 1.4
    )
    assert values["right_cavity_ml"] == values["left_calcified_ml"] == values["left_fluid_ml"] == 0


@pytest.mark.parametrize("protocol", ["3 mm", "5 mm", "noise", "contrast"])
def test_protocols_agree_with_thin_slices(protocol):
    values = measure_chest(*PROTOCOLS[protocol])
    expected = measure_chest(*PROTOCOLS["1 mm"])
    tolerances = {
        ("volume_ml", "height_mm", "balance_pct"): {"rel": 0.01},
        ("mean_hu", "median_hu"): {"abs": 5},
        ("fluid_ml", "cavity_ml", "total_lesion_ml", "involved_pct", "burden_points"): {"rel": 0.08},
        ("total_ground_glass_ml", "calcified_ml"): {"rel": 0.15},
        ("gap_mm", "difference_mm", "shift_mm"): {"abs": 2},
    }
    for suffixes, tolerance in tolerances.items():
        names = [name for name in expected if name.endswith(suffixes)]
        assert {name: values[name] for name in names} == pytest.approx(
            {name: expected[name] for name in names}, **tolerance
        )


@pytest.mark.parametrize(("blood_hu", "slice_mm"), [(45, 3), (45, 8), (350, 3), (500, 5)])
def test_a_healthy_chest_has_no_findings_with_or_without_contrast(blood_hu, slice_mm):
    values = measure_chest(Chest(blood_hu=blood_hu), (1.5, 1.5, slice_mm), 20)
    assert values["blood_hu"] == pytest.approx(blood_hu, abs=10)
    assert values["total_cavity_ml"] == values["total_calcified_ml"] == values["total_fluid_ml"] == 0
    assert values["involved_pct"] < 0.3


def test_small_nodules_are_counted_and_vessels_are_not():
    offsets_mm = ((25, 30, 20), (-10, 25, 70), (30, -35, -10))
    chest = Chest(lesions=tuple(Lesion("left", offset_mm, (3, 3, 3)) for offset_mm in offsets_mm))
    values = measure_chest(chest, STANDARD_SPACING_MM, 20)
    assert (values["right_nodule_count"], values["left_nodule_count"]) == (0, 3)
    assert values["left_small_nodules_contrast_hu"] > 1.5 * values["right_small_nodules_contrast_hu"]


def test_a_cavity_with_a_thin_wall_or_a_draining_bronchus_is_found():
    thin_cavity = Cavity("right", (15, 10, 45), (16, 9, 12), wall_mm=1.5)
    bronchus = Lesion("left", (10, 0, 55), (14, 1.5, 1.5), hu=-1000)
    values = measure_chest(Chest(lesions=(thin_cavity, CAVITY, bronchus)), STANDARD_SPACING_MM, 20)
    assert values["right_cavity_ml"] == pytest.approx(thin_cavity.volume_ml, rel=0.3)
    assert values["left_cavity_ml"] == pytest.approx(CAVITY.volume_ml, rel=0.1)


def test_consolidation_against_the_back_wall_is_not_fluid():
    values = measure_chest(
        Chest(lesions=(Lesion("left", (-10, -52, -10), (26, 22, 28), hu=45),)), STANDARD_SPACING_MM, 20
    )
    assert values["left_fluid_ml"] == 0
    assert values["left_dense_ml"] > 50


@pytest.mark.parametrize(("side", "sign"), [("right", 1), ("left", -1)])
def test_shrunken_lung_elevates_its_diaphragm_and_shifts_the_mediastinum(side, sign):
    healthy = measure_chest(Chest(), COARSE_SPACING_MM, 0)
    values = measure_chest(Chest(**{side: Lung(shrinkage=1)}), COARSE_SPACING_MM, 0)
    change = {name: sign * (values[name] - healthy[name]) for name in values}
    assert change["balance_pct"] < -8
    assert change["dome_difference_mm"] == pytest.approx(42, abs=5)
    assert change["mediastinal_shift_mm"] > 3
    assert values["dome_asymmetry_mm"] > 30 > 5 > healthy["dome_asymmetry_mm"]


@pytest.mark.parametrize("style", ["by density", "generous", "with the effusion"])
def test_volumes_are_insensitive_to_mask_style(style):
    scan, mask = render_chest_cached(DISEASED_CHEST, STANDARD_SPACING_MM, 0)
    if style == "by density":
        mask = mask * (scan.hu < -400)
    elif style == "generous":
        mask = sum(side * dilate_by_radius(mask == side, 3, scan.spacing_mm).astype(np.uint8) for side in (RIGHT, LEFT))
    else:
        mask = render_chest_cached(Chest(), STANDARD_SPACING_MM, 0)[1]
    values = measure_lungs(scan, mask)
    expected = measure_chest(DISEASED_CHEST, STANDARD_SPACING_MM, 0)
    names = [f"total_{finding}_ml" for finding in FINDINGS]
    assert {name: values[name] for name in names} == pytest.approx({name: expected[name] for name in names}, rel=0.15)


def test_mirroring_the_chest_swaps_the_sides():
    scan, mask = render_chest_cached(DISEASED_CHEST, COARSE_SPACING_MM, 0)
    mirrored = measure_lungs(Scan(scan.hu[::-1], scan.affine), np.uint8([0, LEFT, RIGHT])[mask[::-1]])
    expected = measure_chest(DISEASED_CHEST, COARSE_SPACING_MM, 0)
    # The network is not exactly symmetric.
    for name in ("volume_ml", "height_mm", "median_hu", "dense_ml", "cavity_ml", "calcified_ml", "fluid_ml"):
        assert mirrored[f"left_{name}"] == pytest.approx(expected[f"right_{name}"], rel=0.1)
        assert mirrored[f"right_{name}"] == pytest.approx(expected[f"left_{name}"], rel=0.1)


def test_regions_match_the_measured_volumes():
    scan, mask = render_chest_cached(*PROTOCOLS["5 mm"])
    values = measure_chest(*PROTOCOLS["5 mm"])
    regions = Examination(scan, mask).regions()
    for finding in FINDINGS:
        assert regions[finding].sum() * scan.voxel_ml == pytest.approx(values[f"total_{finding}_ml"], rel=0.1)
    center_mm = scan.affine @ [*np.argwhere(regions["cavity"]).mean(axis=0), 1]
    assert center_mm[:3] == pytest.approx(DISEASED_CHEST.compute_lesion_center_mm(CAVITY), abs=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kept", [np.s_[:56], np.s_[56:], np.s_[..., 30:31], np.s_[80:81, 45:46, 30:31], np.s_[:0]])
def test_partial_mask_gives_the_same_columns(kept):
    scan, mask = render_chest_cached(DISEASED_CHEST, COARSE_SPACING_MM, 0)
    partial_mask = np.zeros_like(mask)
    partial_mask[kept] = mask[kept]
    values = measure_lungs(scan, partial_mask)
    assert list(values) == list(measure_chest(DISEASED_CHEST, COARSE_SPACING_MM, 0))
    assert all(type(value) is float and not np.isinf(value) for value in values.values())
    for side, label in (("right", RIGHT), ("left", LEFT)):
        assert values[f"{side}_volume_ml"] != 0
        assert label in partial_mask or np.isnan([values[f"{side}_volume_ml"], values["burden_points"]]).all()


def test_measurements_of_one_lung_do_not_depend_on_the_other():
    scan, mask = render_chest_cached(*PROTOCOLS["contrast"])
    values = measure_lungs(scan, mask * (mask == RIGHT))
    expected = measure_chest(*PROTOCOLS["contrast"])
    names = [name for name in expected if name.startswith("right_")]
    assert [values[name] for name in names] == pytest.approx([expected[name] for name in names], rel=0.05, abs=0.5)
    assert np.isnan(values["balance_pct"])
