"""The plan that `init` and `plan` derive from the training scans, and several cuts of one column."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import yaml

from tbpipe.errors import InputError
from tbpipe.study.config import load_config
from tbpipe.views.planning import GROUND_GLASS_CHANNEL
from tests.studies import edit_config, edit_sheet, read_study
from tests.views.test_views import make_chest

STUDY = Path("s")
PLAN = STUDY / "config/plan.yaml"
INIT = "init s --scans scans --labels labels.csv --test split=test --targets"


def write_cohort(spacing_mm=(4, 4, 16), max_hu=1000):
    """Write four training scans whose lungs have 24 slices, and five test scans with other voxels and values."""
    Path("scans").mkdir()
    hu = make_chest()[0].hu
    hu[30:34, 5:9] = 1000
    for index in range(9):
        voxels, spacing = (hu.clip(max=max_hu), spacing_mm) if index < 4 else (hu, (0.7, 0.7, 1))
        nib.save(nib.Nifti1Image(voxels.astype("i2"), np.diag([*spacing, 1.0])), f"scans/p{index}.nii.gz")
    rows = [f"p{index},{index % 4},{'train' if index < 4 else 'test'}\n" for index in range(9)]
    Path("labels.csv").write_text("".join(["id,grade,split\n", *rows]))


def test_coarse_scans_are_not_upsampled_beyond_their_pixels_and_slices(run_cli):
    write_cohort()
    assert "pixels of 4 mm, slices of 16 mm" in run_cli(f"{INIT} grade=2,3 --preset full")
    methods = read_study(STUDY).methods
    assert (methods["lungnet"].slices.count, methods["lungnet"].slices.size) == (24, 80)
    assert methods["projections"].projections.size == 64
    assert (methods["extent"].patches.shape, methods["extent"].patches.field_mm) == ((64, 48), (256, 192))


def test_fine_scans_keep_the_presets_budget(run_cli):
    write_cohort(spacing_mm=(0.7, 0.7, 5))
    run_cli(f"{INIT} grade=2,3")
    presets = yaml.safe_load(PLAN.read_text())["presets"]
    assert presets["cpu"] == presets["quick"] == {}


@pytest.mark.parametrize(("max_hu", "expected"), [(250, (100, 250)), (150, GROUND_GLASS_CHANNEL.window_hu)])
def test_windows_follow_the_clipped_values_of_a_cohort(run_cli, max_hu, expected):
    write_cohort(max_hu=max_hu)
    run_cli(f"{INIT} grade=2,3")
    assert read_study(STUDY).methods["attention"].tiles.channels[2].window_hu == expected


def test_the_plan_depends_on_neither_labels_nor_test_scans(run_cli):
    write_cohort()
    run_cli(f"{INIT} grade=2,3")
    expected = PLAN.read_text()
    with edit_sheet(STUDY) as sheet:
        sheet["grade"] = sheet["grade"].to_numpy()[::-1]
        sheet.loc[sheet.set == "test", "set"] = "exclude"
    PLAN.unlink()
    run_cli("plan s")
    assert PLAN.read_text() == expected


def test_the_plan_can_be_edited_and_the_config_overrides_it(run_cli):
    write_cohort()
    run_cli(f"{INIT} grade=2,3")
    PLAN.write_text("presets: {cpu: {lungnet: {slices: {size: 40, count: 5}}}}")
    with edit_config(STUDY) as config:
        config["shared"] = {"slices": {"count": 7}}
    slices = read_study(STUDY).methods["lungnet"].slices
    assert (slices.size, slices.count) == (40, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("presets: {cpu: {lungnet: {slices: {sise: 40}}}}", "presets.cpu.lungnet.slices: .*Did you mean 'size'"),
        ("presets: {cpu: {lungnett: {}}}", "Did you mean 'lungnet'"),
        ("preset: {}", "Did you mean 'presets'"),
    ],
)
def test_an_invalid_plan_is_named(run_cli, text, message):
    write_cohort()
    run_cli(f"{INIT} grade=2,3")
    PLAN.write_text(text)
    with pytest.raises(InputError, match=f"config/plan.yaml: .*{message}"):
        read_study(STUDY)


def test_without_a_readable_scan_init_writes_no_plan(run_cli):
    write_cohort()
    for path in Path("scans").iterdir():
        path.write_bytes(b"")
    assert "and then `tbpipe plan`" in run_cli(f"{INIT} grade=2,3")
    assert not PLAN.exists()
    with pytest.raises(InputError, match="No training scan"):
        run_cli("plan s")


def test_a_column_can_be_scored_at_several_cuts(run_cli):
    write_cohort()
    run_cli(f"{INIT} grade=1,2,3 Grade=2,3 grade=2,3")
    targets = load_config(STUDY).targets
    assert {name: (target.column, target.positive) for name, target in targets.items()} == {
        "grade_1_2_3": ("grade", ("1", "2", "3")),
        "grade_2_3": ("grade", ("2", "3")),
    }


def test_the_cuts_of_a_sided_column_are_different_findings(run_cli):
    write_cohort()
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace("grade", "CavernsLeft"))
    run_cli(f"{INIT} CavernsLeft=1,2,3 CavernsLeft=3")
    assert [target.finding for target in load_config(STUDY).targets.values()] == ["caverns_1_2_3", "caverns_3"]
