"""What the report is told about a study."""

import pytest

from tbpipe.errors import InputError
from tbpipe.workflow.description import describe_study
from tbpipe.workflow.snapshot import load_study

SHEET = "scan,image,set,fold,reason,finding,age\nid_out,out.nii,exclude,,same as id_0,0,1\n" + "".join(
    f"id_{index},{index}.nii,train,{index % 3},,{index % 2},{index}\n" for index in range(12)
)
SIMILAR = {"kind": "lungnet", "slices": {"filter": "similar"}}


@pytest.fixture
def describe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.csv").write_text(SHEET)

    def describe_methods(methods, **report):
        values = {"samples": "private.csv", "targets": {"finding": {"column": "finding"}}, "metadata": ["age"]}
        return describe_study(load_study(values | {"preset": "quick", "methods": methods, "report": report}))

    return describe_methods


@pytest.mark.parametrize("anonymous", [False, True])
def test_anonymous_config_and_reasons_name_no_scan_or_path(describe, anonymous):
    listed = {"kind": "lungnet", "slices": {"filter": "similar", "references": [{"scan": "id_3", "slice": 4}]}}
    methods = {"listed": listed, "resnet50": {"backbone": {"weights": "/home/me/weights.safetensors"}}}
    description = describe(methods, anonymous=anonymous)
    text = description["config"] + "".join(scan["reason"] for scan in description["cohort"])
    assert [word in text for word in ("id_0", "id_3", "/home/me", "private.csv")] == [not anonymous] * 4


def test_report_tells_what_the_methods_saw(describe):
    caveats = " ".join(describe({"autoencoder": None, "similar": SIMILAR})["caveats"])
    assert "saw the scans that cross-validation scores, unlabelled" in caveats
    assert "not listed by a radiologist" in caveats
    assert describe({"lungnet": None})["caveats"] == []


def test_a_subgroup_column_must_not_identify_scans(describe):
    with pytest.raises(InputError, match="names single scans"):
        describe({"metadata": None}, subgroups=["image"])
