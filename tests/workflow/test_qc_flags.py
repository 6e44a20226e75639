"""A pneumonectomy is a warning: the study finishes, and what the missing lung invalidates is empty."""

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.qc_perturbations import solidify_lungs
from tbpipe.datasets.demo import generate_patient
from tbpipe.datasets.phantom import render_chest
from tbpipe.imaging.scan import LEFT, RIGHT
from tests.studies import LOCAL_OPTIONS, edit_sheet, make_study, read_predictions, run_in_process, run_snakemake

TARGETS = {"caverns": {"column": "caverns"}}


def simulate_pneumonectomy(study, row_index, label, supply_mask):
    scan, mask = render_chest(generate_patient(row_index).chest, noise_hu=15)
    scan, mask = solidify_lungs(scan, mask, (label,), start=0, stop=1)
    image_name = f"pneumonectomy_{row_index}.nii.gz"
    mask_name = f"pneumonectomy_{row_index}_mask.nii.gz"
    nib.save(nib.Nifti1Image(scan.hu, scan.affine), study / image_name)
    nib.save(nib.Nifti1Image(mask, scan.affine), study / mask_name)
    with edit_sheet(study) as sheet:
        sheet.loc[row_index, ["image", "mask"]] = image_name, mask_name if supply_mask else ""


def test_every_method_predicts_for_one_lung_and_its_invalid_measurements_are_empty(tmp_path):
    study = make_study(tmp_path / "study", train=6, test=2, targets=TARGETS)
    simulate_pneumonectomy(study, 1, LEFT, supply_mask=True)
    simulate_pneumonectomy(study, 2, LEFT, supply_mask=False)
    # No training scan lacks these columns.
    simulate_pneumonectomy(study, 7, RIGHT, supply_mask=False)
    run_in_process(study)

    table = pd.read_csv(study / "results/measurements.csv", index_col="scan", dtype=str, keep_default_na=False)
    assert table.columns[-1] == "qc_flags"
    assert table.qc_flags.tolist() == ["", *["left_lung_missing"] * 2, *[""] * 4, "right_lung_missing"]
    for scan in ("phantom_001", "phantom_002"):
        assert set(table.loc[scan, ["left_volume_ml", "left_lesion_ml", "involved_pct", "burden_points"]]) == {""}
        assert float(table.loc[scan, "right_volume_ml"]) > 500
    tables = read_predictions(study)
    assert {"measurements", "lungnet", "ensemble"} <= tables.keys()
    for method, probabilities in tables.items():
        assert np.isfinite(probabilities.caverns).sum() == 8, method


def test_a_run_without_measurements_ends_with_the_flags_before_the_leaderboard(tmp_path):
    study = make_study(tmp_path / "study", train=6, test=1, targets=TARGETS, methods={"metadata": None})
    simulate_pneumonectomy(study, 1, LEFT, supply_mask=True)
    output = " ".join(run_snakemake(study, *LOCAL_OPTIONS).stdout.split())
    warning_index = output.index("Warning: QC flag left_lung_missing on 1 of 7 scans: 'phantom_001'.")
    assert warning_index < output.index("After a pneumonectomy") < output.index("AUC, cross")
    assert pd.read_csv(study / "results/report/scans.csv").scan[0] == "phantom_001"
