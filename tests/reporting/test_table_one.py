"""Table 1, and its suppression of what describes only a few patients."""

from types import SimpleNamespace

import numpy as np
import pytest

from tbpipe.reporting.characteristics import compute_quartiles, count_categories
from tbpipe.reporting.comparison import CohortScan, StudyRecord
from tbpipe.reporting.sections.table_one import build_table_one
from tbpipe.study.targets import UNKNOWN, Target
from tests.reporting.cohorts import BINARY, ORDINAL

SUPPRESSED = "†"


def build_table(train_count, test_count, targets=None, classes=None, **columns):
    """Each of `columns` has the training scans' values, followed by the test scans'."""
    sets = ["train"] * train_count + ["test"] * test_count
    cohort = [
        CohortScan(
            scan=f"scan{index}",
            patient=f"patient{index}",
            set=name,
            classes=classes[index] if classes else [],
            metadata={column: values[index] for column, values in columns.items()},
        )
        for index, name in enumerate(sets)
    ]
    metrics = {scan.scan: SimpleNamespace(spacing_mm=(0.7, 0.7, 1.25)) for scan in cohort}
    excluded = CohortScan(scan="excluded", patient="excluded", set="exclude", classes=[], metadata={"age": 999.0})
    return build_table_one(StudyRecord([*cohort, excluded], metrics, ""), targets or {})


def read_rows(table):
    return [[cell.text.strip() for cell in row] for row in table.rows]


def make_observations(**counts):
    return [(f"{category}{index}", category) for category, count in counts.items() for index in range(count)]


def test_table_has_quartiles_counts_and_missing_values_by_set():
    table = build_table(
        22,
        10,
        {"a": BINARY},
        [[1]] * 8 + [[0]] * 12 + [[UNKNOWN]] * 2 + [[1], [0]] * 5,
        age=[*np.arange(20.0, 62, 2).tolist(), None, *np.arange(30.0, 70, 4).tolist()],
        sex=["f"] * 6 + ["m"] * 16 + ["f", "m"] * 5,
        smoker=[1.0, 0.0] * 11 + [0.0] * 10,
    )
    assert read_rows(table) == [
        ["Scans", "22", "10"],
        ["Patients", "22", "10"],
        ["age, median (IQR)", "40 (30–50)", "48 (39–57)"],
        ["missing, n", "1", "0"],
        ["sex, n (%)", "", ""],
        ["f", "6 (27%)", "5 (50%)"],
        ["m", "16 (73%)", "5 (50%)"],
        ["smoker, n (%)", "11 (50%)", "0 (0%)"],
        ["Slice thickness (mm), median (IQR)", "1.25 (1.25–1.25)", "1.25 (1.25–1.25)"],
        ["a (label), n (%)", "8 (40%)", "5 (50%)"],
        ["missing, n", "2", "0"],
    ]
    age = table.data.query("variable == 'age' and set == 'train'").set_index("statistic")
    assert [*age.loc["median", ["q1", "median", "q3"]], age.loc["missing", "count"]] == [30, 40, 50, 1]


def test_rare_categories_are_merged_and_their_names_appear_nowhere():
    table = build_table(20, 0, country=["common"] * 14 + [f"secret{index // 2}" for index in range(6)])
    assert read_rows(table)[3:5] == [["common", "14 (70%)"], ["(other)", "6 (30%)"]]
    assert "secret" not in table.data.to_csv()


def test_a_tiny_set_shows_only_its_size_and_missing_counts():
    table = build_table(10, 9, {"a": BINARY}, [[0]] * 19, age=[50.0] * 19, ward=["x"] * 10 + ["secret"] * 9)
    assert [row[2] for row in read_rows(table)] == ["9", "9", SUPPRESSED, "", *[SUPPRESSED] * 4]
    values = table.data.query("set == 'test' and statistic in ('median', 'count')")
    assert values[["count", "percent", "median", "q1", "q3"]].isna().all(axis=None)
    assert "secret" not in table.data.to_csv()


@pytest.mark.parametrize("yes_count", [1, 19])
def test_a_yes_no_count_is_suppressed_if_either_answer_is_rare(yes_count):
    table = build_table(20, 0, smoker=[1.0] * yes_count + [0.0] * (20 - yes_count))
    assert read_rows(table)[2] == ["smoker, n (%)", SUPPRESSED]


def test_labels_keep_the_order_and_names_of_their_classes():
    targets = {"grade": ORDINAL, "severity": Target(column="severity", classes=("low", "high"))}
    table = build_table(15, 0, targets, [[4, 1]] * 5 + [[0, 0]] * 10)
    assert read_rows(table)[4:] == [
        *(["1", "10 (67%)"], ["2", "0 (0%)"], ["3", "0 (0%)"], ["4", "0 (0%)"], ["5", "5 (33%)"]),
        ["severity (label): high, n (%)", "5 (33%)"],
    ]


def test_a_column_without_values_is_empty_and_not_suppressed():
    assert read_rows(build_table(10, 0, age=[None] * 10))[2:4] == [["age, median (IQR)", "–"], ["missing, n", "10"]]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"a": 20, "b": 8, "c": 5}, [20, 8, 5]),
        ({"a": 20, "b": 8, "c": 1}, [20, None, None]),
        ({"a": 20, "b": 3, "c": 3}, [20, None, None]),
        ({"a": 20, "b": 1, "c": 1}, [None, None, None]),
        ({"a": 20, "b": 0, "c": 1}, [None, 0, None]),
    ],
)
def test_a_rare_count_cannot_be_recovered_by_subtraction(counts, expected):
    assert list(count_categories(make_observations(**counts), list(counts)).values()) == expected


def test_limits_count_patients_and_not_scans():
    observations = make_observations(a=20) + [("frequent", "b")] * 8
    assert count_categories(observations, ["a", "b"]) == {"a": None, "b": None}
    assert compute_quartiles([(str(index % 9), float(index)) for index in range(90)]) is None
    assert compute_quartiles([(str(index), float(index)) for index in range(12)] + [("frequent", 5.5)] * 4) is None


@pytest.mark.parametrize(
    ("values", "expected"),
    [(np.arange(13) * 0.012345, (0.037, 0.074, 0.111)), (np.arange(13) * 100 + 2001.4, (2301, 2601, 2901))],
)
def test_quartiles_are_rounded_by_their_range(values, expected):
    assert compute_quartiles([(str(value), value) for value in values]) == expected
