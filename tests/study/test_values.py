import pytest

from tbpipe.study.targets import UNKNOWN, Target
from tbpipe.study.values import infer_decimal_mark, parse_label, parse_metadata

BINARY_TARGET = Target(column="y")


@pytest.mark.parametrize(
    ("texts", "label"),
    [("1|1.0|1,0|Yes|TRUE|HIGH|y", 1), ("0|0.00|no|False|low", 0), ("|NA|n/a|NaN", UNKNOWN)],
)
def test_binary_label_spellings_are_equivalent(texts, label):
    assert {parse_label(text, BINARY_TARGET) for text in texts.split("|")} == {label}


@pytest.mark.parametrize("text", ["?", "suspected", "2", "-1", "0.5", "1,000"])
def test_ambiguous_label_raises(text):
    with pytest.raises(ValueError, match="not one of the classes 0, 1"):
        parse_label(text, BINARY_TARGET)


def test_configured_classes_take_precedence():
    assert parse_label("yes", Target(column="y", classes=("1", "0"))) == 0
    assert parse_label("na", Target(column="y", classes=("EU", "NA"))) == 1
    with pytest.raises(ValueError, match="classes 1, 2"):
        parse_label("yes", Target(column="y", classes=("1", "2")))


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (["61,5"], 61.5),
        (["0,125"], 0.125),
        (["1.234"], 1.234),
        (["1,234", "2,5"], 1.234),
        (["1,234.5"], 1234.5),
        (["1.234,5"], 1234.5),
        (["1 234"], 1234),
        (["−1e2"], -100),
        (["yes"], 1),
        (["NA"], None),
    ],
)
def test_numeric_metadata_accepts_locale_formats(column, value):
    assert parse_metadata(column[0], "numeric", infer_decimal_mark(column)) == value


@pytest.mark.parametrize("column", [["1,234"], ["1,234", "2.5"], ["1.234", "2,5"], ["<5"], ["inf"], ["1e999"], ["1_0"]])
def test_ambiguous_or_invalid_number_raises(column):
    with pytest.raises(ValueError, match=r"could be 1\.234 or 1234|not a number"):
        parse_metadata(column[0], "numeric", infer_decimal_mark(column))


def test_categories_are_normalized():
    values = [parse_metadata(text, "categorical") for text in ("New  York", "new york", "2.0", "2", "NA", "")]
    assert values == ["new york", "new york", "2", "2", "na", None]
