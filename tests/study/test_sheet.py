from pathlib import Path

import numpy as np
import pytest

from tbpipe.errors import InputError
from tbpipe.io.tables import write_table
from tbpipe.study.config import parse_config
from tbpipe.study.label_checks import find_label_issues
from tbpipe.study.sample import compute_stable_hash
from tbpipe.study.sheet import get_reading_settings, read_samples
from tbpipe.study.targets import UNKNOWN


def make_config(**settings):
    return parse_config({"targets": {"y": {"column": "y"}}, **settings})


def make_rows(row_count=12):
    return [
        {"scan": f"s{i}", "image": f"{i}.nii", "patient": f"p{i}", "fold": i % 3, "y": i % 2} for i in range(row_count)
    ]


@pytest.fixture
def parse_rows(tmp_path):
    def write_and_read(rows, **settings):
        write_table(tmp_path / "config/samples.csv", rows)
        return read_samples(tmp_path, make_config(**settings))

    return write_and_read


def test_samples_keep_row_order_and_include_excluded_rows(parse_rows):
    rows = make_rows()
    rows[0] |= {"set": "Exclude", "reason": "motion", "y": "?"}
    rows[1] |= {"set": "TEST", "mask": "m.nii", "patient": "", "age": "40,5", "secret": "x"}
    excluded_sample, test_sample, train_sample, *_ = parse_rows(rows, metadata=["age"])
    assert (excluded_sample.set, excluded_sample.fold, excluded_sample.labels) == ("exclude", None, {"y": UNKNOWN})
    assert excluded_sample.cells["reason"] == "motion"
    assert (test_sample.set, test_sample.fold, test_sample.mask, test_sample.patient) == (
        "test",
        None,
        Path("m.nii"),
        "s1",
    )
    assert test_sample.metadata == {"age": 40.5}
    assert (train_sample.set, train_sample.fold, train_sample.labels, train_sample.metadata) == (
        "train",
        2,
        {"y": 0},
        {"age": None},
    )


def test_blank_fold_uses_patient_fold_or_hash_and_keeps_other_folds(parse_rows):
    added_rows = [{"scan": f"n{i}", "image": "n.nii", "patient": name} for i, name in enumerate(["P5", *"abcdefgh"])]
    folds = [sample.fold for sample in parse_rows(make_rows() + added_rows, folds=5)]
    assert folds == [i % 3 for i in range(12)] + [2] + [compute_stable_hash(name) % 3 for name in "abcdefgh"]


def test_sheet_without_folds_uses_configured_fold_count(parse_rows):
    assert {sample.fold for sample in parse_rows([row | {"fold": ""} for row in make_rows(60)], folds=4)} == {
        0,
        1,
        2,
        3,
    }


def test_all_errors_are_listed_at_once(parse_rows):
    rows = make_rows()
    rows[1]["scan"] = "s0"
    rows[2]["y"] = "suspected"
    rows[3]["patient"] = "p4"
    rows[5] |= {"patient": "P6", "set": "test"}
    rows[7]["set"] = "validation"
    rows[8]["fold"] = "x"
    rows[9]["orientation"] = "LLS"
    rows[10] |= {"image": "", "hu_offset": "much"}
    with pytest.raises(InputError) as error:
        parse_rows(rows)
    for expected in (
        "rows 2, 3: the scan id 's0'",
        "row 4, column 'y': 'suspected'",
        "rows 5, 6: patient 'p4' is in folds 0 and 1",
        "patient 'P6' is in both train (row 8) and test (row 7)",
        "row 9, column 'set'",
        "row 10, column 'fold'",
        "row 11: orientation",
        "row 12, column 'image'",
        "row 12: hu_offset",
    ):
        assert expected in str(error.value)


@pytest.mark.parametrize(("folds", "message"), [((0, 1), "at least 3 folds"), ((1, 2, 3), "is in fold 0")])
def test_folds_must_start_at_zero_and_number_at_least_three(parse_rows, folds, message):
    with pytest.raises(InputError, match=message):
        parse_rows([row | {"fold": folds[i % len(folds)]} for i, row in enumerate(make_rows())])


def test_missing_columns_are_all_named(parse_rows):
    with pytest.raises(InputError, match=r"(?s)column 'age'.*column 'sex'"):
        parse_rows(make_rows(), metadata=["age", "sex"])


def test_site_column_may_also_be_metadata(parse_rows):
    sample = parse_rows([row | {"site": "Minsk"} for row in make_rows()], metadata={"Site": "categorical"})[0]
    assert (sample.site, sample.metadata) == ("Minsk", {"Site": "minsk"})


@pytest.mark.parametrize(
    ("kind", "make_value"),
    [
        ("numeric", lambda i: i % 2),
        ("numeric", lambda i: 1 - i % 2 if i else ""),
        ("numeric", lambda i: 100 * (i % 2) + i),
        ("categorical", lambda i: "abcd"[i % 4]),
    ],
)
def test_metadata_that_leaks_a_target_raises(parse_rows, kind, make_value):
    with pytest.raises(InputError, match="column 'x' leaks the target 'y'"):
        parse_rows([row | {"x": make_value(i)} for i, row in enumerate(make_rows(40))], metadata={"x": kind})


def test_correlated_or_unique_metadata_is_not_leakage(parse_rows):
    rng = np.random.default_rng(0)
    rows = [
        row | {"strong": row["y"] ^ (i < 2), "unique": f"u{i}", "age": rng.random()}
        for i, row in enumerate(make_rows(40))
    ]
    assert len(parse_rows(rows, metadata={"strong": "numeric", "unique": "categorical", "age": "numeric"})) == 40


def test_row_overrides_reading_settings(parse_rows):
    rows = make_rows()
    rows[0] |= {"orientation": "lps", "hu_offset": -1024}
    config = make_config(reading={"hu_offset": 5, "mask_labels": [3]})
    overridden, default = (get_reading_settings(config, sample) for sample in parse_rows(rows)[:2])
    assert (overridden.orientation, overridden.hu_offset, overridden.mask_labels) == ("LPS", -1024, (3,))
    assert default == config.reading


@pytest.mark.parametrize(
    ("make_overrides", "warning"),
    [
        (lambda i: {}, None),
        (lambda i: {"patient": ""}, "each scan was taken to be a different person"),
        (lambda i: {"y": int(i == 0)}, "too rare to evaluate, with 1 positive and 29 negative"),
        (lambda i: {"y": int(i < 5)}, "intervals are unreliable"),
        (lambda i: {"y": ""} if i < 2 else {}, "2 of 30 training scans have no label"),
    ],
)
def test_label_issues_are_warnings(parse_rows, make_overrides, warning):
    issues = find_label_issues(
        make_config(), parse_rows([row | make_overrides(i) for i, row in enumerate(make_rows(30))])
    )
    assert [(issue.level, warning in issue.message) for issue in issues] == [("warning", True)] * bool(warning)
