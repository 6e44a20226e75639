import nibabel
import numpy as np
import pytest

from tbpipe.datasets.demo import FINDINGS, generate_patient, make_demo_rows, write_phantom
from tbpipe.datasets.phantom import render_chest
from tbpipe.imaging.masks import read_mask
from tbpipe.imaging.measurements.lungs import measure_lungs
from tbpipe.imaging.reading import read_scan


@pytest.mark.parametrize(("train_count", "test_count"), [(24, 12), (36, 12), (100, 20)])
def test_every_target_can_be_scored_in_both_sets(train_count, test_count):
    rows = make_demo_rows(train_count, test_count)
    for name, count in (("train", train_count), ("test", test_count)):
        subset = [row for row in rows if row["set"] == name]
        assert len(subset) == count
        for finding in FINDINGS:
            assert 0.3 <= np.mean([row[finding] == "1" for row in subset]) <= 0.7
        assert {int(row["severity"]) <= 3 for row in subset} == {True, False}


def test_a_patient_does_not_depend_on_the_size_of_the_cohort():
    assert make_demo_rows(6, 0) == make_demo_rows(30, 5)[:6]


def test_severity_rises_with_the_findings_and_with_relapse():
    patients = [generate_patient(number) for number in range(300)]
    is_severe = [patient.labels["severity"] <= 3 for patient in patients]
    assert 0.3 < np.mean(is_severe) < 0.7
    assert np.corrcoef(is_severe, [sum(patient.labels[name] for name in FINDINGS) for patient in patients])[0, 1] > 0.4
    assert np.corrcoef(is_severe, [patient.metadata["relapse"] for patient in patients])[0, 1] > 0.15


@pytest.mark.parametrize("number", range(12))
def test_the_labels_are_visible_in_the_scan(number):
    patient = generate_patient(number)
    values = measure_lungs(*render_chest(patient.chest, noise_hu=15))
    detected = {
        "left_affected": values["left_dense_ml"] > 3,
        "right_affected": values["right_dense_ml"] > 3,
        "calcification": values["total_calcified_ml"] > 0.3,
        "caverns": values["total_cavity_ml"] > 2,
        "pleurisy": values["total_fluid_ml"] > 50,
        "capacity_decrease": values["dome_asymmetry_mm"] > 15,
    }
    assert detected == {name: bool(patient.labels[name]) for name in FINDINGS}


def test_files_use_several_orientations_and_round_trip(tmp_path):
    orientations = set()
    for number in range(4):
        image_path = tmp_path / f"{number}.nii.gz"
        mask_path = tmp_path / f"{number}_mask.nii.gz"
        write_phantom(number, image_path, mask_path)
        orientations.add(nibabel.aff2axcodes(nibabel.load(image_path).affine))
        expected_scan, expected_mask = render_chest(generate_patient(number).chest)
        scan = read_scan(image_path)
        assert np.abs(scan.hu - expected_scan.hu).mean() < 15
        assert np.array_equal(read_mask(mask_path, scan), expected_mask)
    assert len(orientations) == 4
