"""Users' feature tables."""

import pytest

from tbpipe.errors import InputError
from tbpipe.features.table_reader import read_feature_table
from tbpipe.study.targets import Target

TARGETS = {"caverns": Target(column="Has Caverns")}
EXPECTED = [{"a": 1.5, "b": None}, {"a": -2e-05, "b": 1234.5}]


def read_text(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8")
    return read_feature_table(tmp_path / "table.csv", ["007", "P2"], TARGETS)


@pytest.mark.parametrize(
    "text",
    [
        "scan,a,b\n007,1.5,\nP2,-2e-05,1234.5\n",
        ",scan,a,b\n0,P2,-2e-05,1234.5\n1,other,text,text\n2,007,1.5,NaN\n",
        "\ufeffScan;a;b;\r\n007;1,5;;\r\np2;-2E-05;1234,5;\r\n",
        "a\tb\tscan\n1.5\tNA\tscans/007.nii.gz\n-2e-05\t1234.5\tscans/P2.nii.gz\n",
    ],
    ids=["plain", "pandas index and other rows", "spreadsheet", "paths"],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, text):
    assert read_text(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("scan,a\n007,1\n", "has no row for 'P2'"),
        ("scan,a\n7,1\nP2,1\n", "'7' does not match '007'"),
        ("scan,a\n007,1\nP2,1\nP2,2\n", "rows 3 and 4 are both for 'P2'"),
        ("scan,a,has_caverns\n007,1,0\nP2,1,1\n", "'has_caverns' holds labels"),
        ("scan,a,version\n007,1,v3\nP2,1,v3\n", "row 2, column 'version'.*not a feature, remove it"),
        ("scan,a\n007,inf\nP2,1\n", "'inf' is not a number"),
        ("scan\n007\nP2\n", "no column besides 'scan'"),
        ("id,a\n007,1\nP2,1\n", "unknown column 'scan'"),
    ],
)
def test_an_invalid_table_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path, text)
