import pytest

from tbpipe.errors import InputError
from tbpipe.study.config import parse_config
from tbpipe.study.imageclef import TARGETS, format_submissions, select_submission_files
from tbpipe.study.leakage import find_metadata_leaks

PROBABILITIES = {
    "capacity_decrease": [0.6],
    "pleurisy": [0.5],
    "caverns": [0.4],
    "calcification": [0.3],
    "right_affected": [0.2],
    "left_affected": [0.1],
    "severity": [1.0],
}


def test_submissions_have_the_official_order_and_no_header():
    assert format_submissions(["CTR_TST_001"], PROBABILITIES) == {
        "SVR.txt": "CTR_TST_001,1.000000\n",
        "CTR.txt": "CTR_TST_001,0.100000,0.200000,0.300000,0.400000,0.500000,0.600000\n",
    }


def test_submission_rejects_invalid_probabilities():
    with pytest.raises(ValueError, match="between 0 and 1"):
        format_submissions(["a"], PROBABILITIES | {"caverns": [float("nan")]})


def test_submission_file_requires_all_its_targets():
    assert list(select_submission_files(TARGETS)) == ["SVR.txt", "CTR.txt"]
    assert list(select_submission_files(set(TARGETS) - {"pleurisy"})) == ["SVR.txt"]


def test_target_column_is_rejected_as_metadata():
    with pytest.raises(InputError, match="a model must not see it"):
        parse_config({"targets": TARGETS, "metadata": ["md_severity"]})


@pytest.mark.parametrize(("target", "column"), [("md_Severity", "SVR_Severity"), ("SVR_Severity", "md_Severity")])
def test_severity_columns_leak_each_other_regardless_of_rows(target, column):
    config = parse_config({"targets": {"severity": {"column": target}}, "metadata": [column, "md_Smoking"]})
    assert [f"'{column}' leaks" in message for message in find_metadata_leaks(config, [])] == [True]
