from pathlib import Path

import pytest

from tbpipe.errors import InputError
from tbpipe.methods.registry import DEFAULT_METHODS
from tbpipe.study.config import load_config
from tbpipe.study.imageclef import METADATA, TARGETS
from tbpipe.study.targets import UNKNOWN

UUID = "0a1b2c3d-1111-2222-3333-444455556666_"
LABELS = (
    "md_Severity,SVR_Severity,CTR_LeftLungAffected,CTR_RightLungAffected,CTR_LungCapacityDecrease,"
    "CTR_Calcification,CTR_Pleurisy,CTR_Caverns"
)
HEADER = "Filename," + ",".join(METADATA)
ZERO_METADATA = ",0" * 10


@pytest.fixture(autouse=True)
def download(touch_files):
    for i in range(1, 7):
        touch_files(
            f"d/{UUID}TrainingSet_{1 + i % 2}_of_2/CTR_TRN_00{i}.nii.gz", f"d/TrainingSet_Masks/CTR_TRN_00{i}.nii.gz"
        )
    touch_files(
        "d/TestSet/CTR_TST_001.nii.gz", "d/__MACOSX/TestSet/CTR_TST_001.nii.gz", "d/TestSet/._CTR_TST_001.nii.gz"
    )
    rows = [f"CTR_TRN_00{i}.nii.gz{ZERO_METADATA},2,HIGH,1,0,1,0,0,0" for i in (1, 2, 3, 4, 5, 9)]
    Path(f"d/{UUID}TrainingSet_metaData.csv").write_text("\n".join([f"{HEADER},{LABELS}", *rows]))
    Path("d/TestSet_metaData.csv").write_text(f"{HEADER}\nCTR_TST_001.nii.gz{ZERO_METADATA}\n")


def test_download_is_imported_as_study(run_cli, load_samples):
    output = run_cli("init s --imageclef d --preset quick --synthetic")
    config = load_config(Path("s"))
    samples = load_samples()
    assert (config.targets, tuple(config.metadata), config.methods) == (TARGETS, METADATA, DEFAULT_METHODS)
    assert config.synthetic
    first_sample = samples["CTR_TRN_001"]
    positive = {name for name, label in first_sample.labels.items() if label == 1}
    assert positive == {"severity", "left_affected", "capacity_decrease"}
    assert first_sample.image == Path(f"d/{UUID}TrainingSet_2_of_2/CTR_TRN_001.nii.gz").resolve()
    assert first_sample.mask == Path("d/TrainingSet_Masks/CTR_TRN_001.nii.gz").resolve()
    assert [sample.set for sample in samples.values()] == ["train"] * 5 + ["exclude", "test"]
    assert {sample.fold for sample in samples.values()} == {0, 1, 2, None}
    assert set(samples["CTR_TST_001"].labels.values()) == {UNKNOWN}
    assert "CTR_TRN_006" in output and "CTR_TRN_009" in output
    assert "include: WORKFLOW" in Path("s/Snakefile").read_text()
    assert Path("s/slurm/config.yaml").is_file()


def test_test_labels_are_imported_when_given(run_cli, load_samples):
    Path("test_labels.csv").write_text(f"Filename,{LABELS}\nCTR_TST_001,5,LOW,0,0,0,0,0,1\n")
    run_cli("init s --imageclef d --test-labels test_labels.csv")
    assert {name: label for name, label in load_samples()["CTR_TST_001"].labels.items() if label} == {
        "severity": 4,
        "caverns": 1,
    }


def test_grade_contradicting_high_or_low_raises_and_writes_nothing(run_cli):
    table_path = Path(f"d/{UUID}TrainingSet_metaData.csv")
    table_path.write_text(table_path.read_text().replace("2,HIGH", "4,HIGH", 1))
    with pytest.raises(InputError, match="row 2, column 'SVR_Severity': 'HIGH' contradicts the grade 4"):
        run_cli("init s --imageclef d")
    assert not Path("s").exists()


def test_existing_study_is_never_overwritten(run_cli):
    run_cli("init s --imageclef d")
    before = Path("s/config/samples.csv").read_bytes()
    with pytest.raises(InputError, match="never overwritten"):
        run_cli("init s --imageclef d --seed 1")
    assert Path("s/config/samples.csv").read_bytes() == before
