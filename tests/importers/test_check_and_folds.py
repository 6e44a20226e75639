import os
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from tbpipe.datasets.phantom import Chest, render_chest

SHEET_PATH = Path("s/config/samples.csv")
REAL_CT_DIRECTORY = Path(os.environ.get("TBPIPE_REAL_CT", "")).resolve()


@pytest.fixture(scope="module")
def phantom_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("chests")
    (root / "ct").mkdir()
    (root / "masks").mkdir()
    scan, mask = render_chest(Chest(), (6, 6, 8))
    for index in range(7):
        hu = scan.hu + np.random.default_rng(index).normal(0, 5, scan.hu.shape)
        nib.save(nib.Nifti1Image(hu.astype(np.int16), scan.affine), root / f"ct/c{index}.nii")
        nib.save(nib.Nifti1Image(mask, scan.affine), root / f"masks/c{index}.nii")
    return root


@pytest.fixture
def study(run_cli, phantom_directory):
    shutil.copytree(phantom_directory, ".", dirs_exist_ok=True)
    Path("t.csv").write_text("id,y,clinic\n" + "".join(f"c{i},{i % 2},{'xyz'[i % 3]}\n" for i in range(7)))
    run_cli("init s --scans ct --masks masks --labels t.csv --targets y --site clinic --preset quick")


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_valid_cohort_passes_with_summary(run_cli, study):
    output = run_cli("check s --cores 1")
    assert "7 scans read" in output and "Sites: x (3), y (2), z (2)" in output and "0 errors" in output


def test_config_sheet_and_image_errors_are_listed_together(run_cli, study):
    Path("ct/c0.nii").write_bytes(Path("ct/c0.nii").read_bytes()[:9000])
    Path("ct/c1.nii").unlink()
    shutil.copy("ct/c2.nii", "ct/c3.nii")
    replace_in_file(SHEET_PATH, ",c4,0,", ",c4,maybe,")
    replace_in_file(Path("s/config/config.yaml"), "kind: lungnet", "kind: lungnett")
    output = run_cli("check s --cores 1", expected_exit_code=1)
    for expected in ("Scan 'c0'", "Scan 'c1'", "'c3' and 'c2' are the same scan", "row 6, column 'y'", "lungnett"):
        assert expected in output
    assert "5 errors" in output


def test_exclude_failed_records_reason_and_leaves_other_rows_unchanged(run_cli, study, load_samples):
    before = load_samples()
    Path("ct/c0.nii").write_text("no scan")
    assert "Excluded: Scan 'c0'" in run_cli("check s --cores 1 --exclude-failed")
    after = load_samples()
    assert after["c0"].set == "exclude" and "c0.nii" in after["c0"].cells["reason"]
    assert all(after[scan].cells == {**before[scan].cells, "reason": ""} for scan in before if scan != "c0")
    run_cli("check s --cores 1")


def test_nothing_is_excluded_when_no_scan_can_be_read(run_cli, study):
    before = SHEET_PATH.read_bytes()
    shutil.rmtree("ct")
    assert "common cause" in run_cli("check s --cores 1 --exclude-failed", expected_exit_code=1)
    assert SHEET_PATH.read_bytes() == before


def test_phantoms_not_yet_generated_are_not_errors(run_cli, study):
    replace_in_file(SHEET_PATH, str(Path("ct").resolve()), "results/phantoms")
    assert "0 errors" in run_cli("check s --cores 1")


def test_folds_are_reassigned_by_site_even_when_existing_folds_are_invalid(run_cli, study, load_samples):
    rows = "".join(f"c{i};c{i}.nii;{'xyz'[i % 3]};0;{i % 2};memo {i}\n" for i in range(7))
    SHEET_PATH.write_text(f"Checked in May\nscan;image;site;Fold;y;\n{rows}")
    run_cli("folds s --by-site")
    assert len({(sample.site, sample.fold) for sample in load_samples().values()}) == 3
    assert SHEET_PATH.read_text().startswith("Checked in May\nscan;image;site;Fold;y;\nc0;c0.nii;x;")
    assert SHEET_PATH.read_text().endswith(";0;memo 6\n")


def test_help_imports_no_heavy_library():
    code = "import sys, tbpipe.cli.app; print({'numpy', 'pandas', 'pydantic', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.skipif("TBPIPE_REAL_CT" not in os.environ, reason="needs real CT")
def test_real_nifti_and_dicom_scans_pass_together(run_cli):
    names = [
        path.name
        for path in (*(REAL_CT_DIRECTORY / "lctsc/scans").iterdir(), *(REAL_CT_DIRECTORY / "dicom").glob("Lung*"))
    ]
    Path("t.csv").write_text("id,y\n" + "".join(f"{name},{i % 2}\n" for i, name in enumerate(names)))
    run_cli(
        f"init s --scans '{REAL_CT_DIRECTORY}' --masks '{REAL_CT_DIRECTORY}/lctsc/masks' --labels t.csv --targets y"
    )
    output = run_cli("check s --cores 1")
    assert "5 scans read" in output and "4 have a mask" in output


def test_qc_flags_are_grouped_warnings_that_exclude_nothing(run_cli, study):
    for index in range(7):
        image = nib.load(f"ct/c{index}.nii", mmap=False)
        nib.save(nib.Nifti1Image(np.asarray(image.dataobj).clip(max=400), image.affine), f"ct/c{index}.nii")
    sheet_before = SHEET_PATH.read_bytes()
    output = run_cli("check s --cores 1 --exclude-failed --list-flags")
    warnings = [line for line in output.splitlines() if line.startswith("Warning")]
    assert warnings[0].startswith("Warning: QC flag hu_clipped_bone on 7 of 7 scans: 'c0', 'c1'")
    assert "Export the original CT" in warnings[0]
    assert output.count("QC flag") == 1
    assert "c6: hu_clipped_bone: Values above 400 HU are clipped." in output
    assert SHEET_PATH.read_bytes() == sheet_before
