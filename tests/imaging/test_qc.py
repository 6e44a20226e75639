"""QC flags on phantoms and real CT, and the columns that they invalidate."""

from functools import cache

import numpy as np
import pytest

from benchmarks.qc_perturbations import PERTURBATIONS, clip_hu, crop_slices, flip_axes, scale_spacing
from tbpipe.datasets.demo import generate_patient
from tbpipe.datasets.phantom import Chest, Lesion, Lung, render_chest
from tbpipe.imaging.lungs import read_lungs
from tbpipe.imaging.measurements.lungs import measure_lungs
from tbpipe.imaging.qc.detection import find_qc_flags
from tbpipe.imaging.qc.flags import QcFlag, format_qc_flags
from tbpipe.imaging.qc.summary import summarize_qc_flags
from tbpipe.imaging.qc.validity import is_region_valid, is_valid
from tbpipe.imaging.scan import LEFT, RIGHT, Scan
from tests.imaging.chests import get_real_ct_directory

SCAN, MASK = render_chest(Chest(), (2.5, 2.5, 4), noise_hu=15)
OPACITY_COLUMNS = ("left_dense_ml", "right_ground_glass_ml", "total_lesion_ml", "involved_pct", "burden_points")
parametrize_perturbations = pytest.mark.parametrize("perturbation", PERTURBATIONS, ids=lambda case: case.description)


def find_flag_names(scan, mask):
    return [flag.name for flag in find_qc_flags(scan, mask)]


def create_flags(*names):
    return [QcFlag(name=name, message="Observed.", remedy="Remedy.") for name in names]


@cache
def get_columns():
    return list(measure_lungs(*render_chest(Chest())))


def get_invalid_columns(name):
    return {column for column in get_columns() if not is_valid(column, create_flags(name))}


@cache
def read_real_scan(index):
    image_path = sorted((get_real_ct_directory() / "lctsc/scans").iterdir())[index]
    return read_lungs(image_path, get_real_ct_directory() / "lctsc/masks" / image_path.name)


def assert_expected_flag(perturbation, scan, mask):
    names = find_flag_names(*perturbation.apply(scan, mask))
    if perturbation.expected_flag:
        assert any(perturbation.expected_flag in name for name in names), names
        # A cut through the scan affects both lungs.
        expected_text = perturbation.expected_flag.replace("left_lung_cut_off", "lung_cut_off")
        assert all(expected_text in name for name in names), names
    else:
        assert names == []


@parametrize_perturbations
def test_a_fault_in_a_phantom_raises_its_flag_and_no_other(perturbation):
    assert_expected_flag(perturbation, SCAN, MASK)


@parametrize_perturbations
def test_a_fault_in_a_real_scan_raises_its_flag_and_no_other(perturbation):
    assert_expected_flag(perturbation, *read_real_scan(1))


@parametrize_perturbations
def test_a_mirrored_scan_has_the_mirrored_flags(perturbation):
    scan, mask = perturbation.apply(SCAN, MASK)
    mirrored = [name.replace("right", "RIGHT").replace("left", "right") for name in find_flag_names(scan, mask)]
    expected = sorted(name.replace("RIGHT", "left") for name in mirrored)
    assert sorted(find_flag_names(*flip_axes(scan, mask, (0,)))) == expected


@pytest.mark.parametrize("index", range(4))
def test_real_scans_with_reference_masks_have_no_flag(index):
    assert find_flag_names(*read_real_scan(index)) == []


def test_disease_that_can_be_measured_raises_no_flag():
    chests = [generate_patient(number).chest for number in range(12)]
    chests += [
        Chest(left=Lung(shrinkage=1)),
        Chest(right=Lung(shrinkage=1, effusion_mm=50)),
        Chest(blood_hu=350),
        # On the pleura, and as dense as fat.
        Chest(lesions=(Lesion("right", (15, -35, -20), (35, 35, 45), hu=-100),)),
    ]
    assert [find_flag_names(*render_chest(chest, noise_hu=15)) for chest in chests] == [[]] * len(chests)


def test_an_empty_mask_lacks_both_lungs():
    assert find_flag_names(SCAN, np.zeros_like(MASK)) == ["right_lung_missing", "left_lung_missing"]


@pytest.mark.parametrize("index", [(0, 0, 0), (-1, -1, -1), (30, 50, 35), np.s_[:], np.s_[:, :, 0], np.s_[60]], ids=str)
def test_a_degenerate_mask_invalidates_the_totals(index):
    mask = np.zeros_like(MASK)
    mask[index] = RIGHT
    assert not is_valid("involved_pct", find_qc_flags(SCAN, mask))


@pytest.mark.parametrize("shape", [(1, 1, 1), (40, 40, 1), (2, 40, 40)])
@pytest.mark.parametrize("hu", [-1000, 40])
def test_a_degenerate_scan_is_flagged_without_an_error(shape, hu):
    scan = Scan(np.full(shape, hu, np.float32), np.eye(4))
    assert "left_lung_missing" in find_flag_names(scan, np.ones(shape, np.uint8))


def test_a_mask_without_an_aerated_lung_is_incomplete():
    assert find_flag_names(SCAN, MASK * (MASK == RIGHT)) == ["left_lung_missing", "left_mask_incomplete"]


def test_a_mask_with_room_air_is_outside_the_chest():
    mask = MASK.copy()
    mask[:20, :16] = LEFT
    assert "left_mask_outside_chest" in find_flag_names(SCAN, mask)


def test_padding_slices_do_not_hide_a_cut():
    scan, mask = crop_slices(SCAN, MASK, start=0, stop=0.8)
    padding = ((0, 0), (0, 0), (0, 10))
    padded_scan = Scan(np.pad(scan.hu, padding, constant_values=-1024), scan.affine)
    assert find_flag_names(padded_scan, np.pad(mask, padding)) == ["right_lung_cut_off", "left_lung_cut_off"]


@pytest.mark.parametrize(
    ("floor_hu", "ceiling_hu", "expected_names"),
    [
        (-1000, 3000, []),
        (-1000, 400, ["hu_clipped_bone"]),
        (-1024, 250, ["hu_clipped_calcium"]),
        (-900, 150, ["hu_clipped_tissue", "hu_clipped_air"]),
        (-700, 3000, ["hu_clipped_lung"]),
    ],
)
def test_the_clipping_flag_depends_on_the_window(floor_hu, ceiling_hu, expected_names):
    assert find_flag_names(*clip_hu(SCAN, MASK, floor_hu, ceiling_hu)) == expected_names


@pytest.mark.parametrize(
    "condition", ["lung_missing", "lung_cut_off", "lung_short", "mask_outside_chest", "mask_incomplete"]
)
def test_a_side_flag_keeps_only_the_other_side_and_the_blood(condition):
    valid_columns = set(get_columns()) - get_invalid_columns(f"left_{condition}")
    assert valid_columns == {column for column in get_columns() if column.startswith("right_")} | {"blood_hu"}


def test_a_ceiling_invalidates_peaks_and_then_calcium_but_no_opacity():
    peaks = {"right_peak_hu", "left_peak_hu", "max_peak_hu", "peak_over_blood_hu"}
    calcium = {"right_calcified_ml", "left_calcified_ml", "total_calcified_ml"}
    assert get_invalid_columns("hu_clipped_bone") == peaks
    assert get_invalid_columns("hu_clipped_calcium") == peaks | calcium
    assert get_invalid_columns("hu_clipped_calcium").isdisjoint(OPACITY_COLUMNS)


@pytest.mark.parametrize("name", ["prone", "lateral_decubitus", "upside_down"])
def test_a_wrong_orientation_invalidates_sides_and_fluid_but_not_total_lesions(name):
    invalid_columns = get_invalid_columns(name)
    assert {"left_dense_ml", "balance_pct", "total_fluid_ml", "max_mean_pleural_gap_mm"} <= invalid_columns
    assert invalid_columns.isdisjoint({"total_lesion_ml", "involved_pct"})
    assert is_region_valid("left", "dense", create_flags(name))
    assert not is_region_valid("left", "fluid", create_flags(name))


def test_an_infant_keeps_fractions_densities_and_overlays():
    flags = find_qc_flags(*scale_spacing(SCAN, MASK, (0.45, 0.45, 0.45)))
    assert format_qc_flags(flags) == "lung_size_implausible"
    assert all(is_valid(column, flags) for column in ("involved_pct", "balance_pct", "left_median_hu"))
    assert not is_valid("total_lesion_ml", flags)
    assert is_region_valid("left", "dense", flags)


def test_flag_names_are_joined_by_semicolons():
    assert format_qc_flags([]) == ""
    assert format_qc_flags(create_flags("prone", "hu_clipped_bone")) == "prone;hu_clipped_bone"


def test_the_summary_has_one_paragraph_per_flag_with_the_rarest_first():
    flags_by_scan = {f"s{number}": create_flags("hu_clipped_bone") for number in range(100)}
    flags_by_scan |= {"rotated": create_flags("prone"), "ordinary": []}
    assert summarize_qc_flags(flags_by_scan) == [
        "QC flag prone on 1 of 102 scans: 'rotated'. Observed. Remedy.",
        "QC flag hu_clipped_bone on 100 of 102 scans: 's0', 's1', 's2', 's3', 's4', 's5', 's6', 's7' and 92 more. "
        "In 's0': Observed. Remedy.",
    ]
