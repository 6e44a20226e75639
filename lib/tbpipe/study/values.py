"""Parse cell text into labels and metadata values. Ambiguous text is rejected."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Literal

from tbpipe.io.tables import Row, Table
from tbpipe.study.config import MetadataKind
from tbpipe.study.sample import MetadataValue
from tbpipe.study.targets import UNKNOWN, Target, Targets

DecimalMark = Literal[".", ","]

MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
"""The strings that statistics and spreadsheet programs write for a missing value."""
BOOLEAN_VALUES = {
    **dict.fromkeys(("1", "yes", "y", "true", "high", "positive", "pos", "present"), True),
    **dict.fromkeys(("0", "no", "n", "false", "low", "negative", "neg", "absent"), False),
}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,'\s])\d{3}((?P=mark)\d{3})*(?!(?P=mark))([.,]\d+)?")


def normalize_value(text: str) -> str:
    """Return a canonical spelling, which is the same for `HIGH` and `high`, and for `1`, `1.0` and `1,0`."""
    text = " ".join(unicodedata.normalize("NFKC", text).split()).casefold()
    text = text[:-1] if text.endswith(".") and text[:-1].isalpha() else text
    integer_match = re.fullmatch(r"\+?(-?\d+)([.,]0{1,2}|\.0+)?", text)
    return str(int(integer_match[1])) if integer_match else text


def parse_label(text: str, target: Target) -> int:
    """Return an index into `target.classes`, or `UNKNOWN`. Raise `ValueError` with the cause and the remedy."""
    value = normalize_value(text)
    classes = [normalize_value(name) for name in target.classes]
    if value in classes:
        return classes.index(value)
    if value in MISSING_VALUES:
        return UNKNOWN
    class_booleans = [BOOLEAN_VALUES.get(name) for name in classes]
    if value in BOOLEAN_VALUES and class_booleans in ([False, True], [True, False]):
        return class_booleans.index(BOOLEAN_VALUES[value])
    raise ValueError(
        f"'{text}' is not one of the classes {', '.join(target.classes)}. "
        "Correct it, or empty the cell if the label is unknown."
    )


def parse_metadata(text: str, kind: MetadataKind, decimal_mark: DecimalMark | None = None) -> MetadataValue:
    """Return a number, a category, or None if missing. Raise `ValueError` with the cause and the remedy."""
    value = normalize_value(text)
    if kind == "categorical":
        # NA may be a real category, and as a category it is encoded just like a missing value.
        return value or None
    if value in MISSING_VALUES:
        return None
    return (
        float(BOOLEAN_VALUES[value])
        if value in BOOLEAN_VALUES and not value.isdigit()
        else parse_number(text, decimal_mark)
    )


def parse_number(text: str, decimal_mark: DecimalMark | None = None) -> float:
    """Parse `text` as a finite float. `decimal_mark` is the mark that the rest of the column uses, if known."""
    digits = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    if ambiguous_match := _AMBIGUOUS_NUMBER.fullmatch(digits):
        if ambiguous_match[1] != (decimal_mark or "."):
            raise ValueError(
                f"'{text}' could be {digits.replace(',', '.')} or {digits.replace(ambiguous_match[1], '')}. "
                "Write the column with decimal points and without thousands separators."
            )
    elif grouped_match := _GROUPED_NUMBER.fullmatch(digits):
        digits = digits.replace(grouped_match["mark"], "")
    if not _NUMBER.fullmatch(digits) or not math.isfinite(number := float(digits.replace(",", "."))):
        raise ValueError(f"'{text}' is not a number. Correct it, or empty the cell if the value is missing.")
    return number


def infer_decimal_mark(texts: Iterable[str]) -> DecimalMark | None:
    """Return the decimal mark of the unambiguous numbers in `texts`, or None if none of them has one."""
    unambiguous_text = "".join(
        text for text in set(texts) if _NUMBER.fullmatch(text) and not _AMBIGUOUS_NUMBER.fullmatch(text)
    )
    return "," if "," in unambiguous_text else "." if "." in unambiguous_text else None


def read_labels(table: Table, rows: Sequence[Row], targets: Targets) -> tuple[list[dict[str, int]], list[str]]:
    """Return each row's class index per target, and an error message per invalid cell, which is read as `UNKNOWN`."""
    parsers = {name: (target.column, partial(parse_label, target=target)) for name, target in targets.items()}
    return _read_cells(table, rows, parsers, UNKNOWN)


def read_metadata(
    table: Table, rows: Sequence[Row], kinds: Mapping[str, MetadataKind]
) -> tuple[list[dict[str, MetadataValue]], list[str]]:
    """Return each row's value per metadata column, and an error message per invalid cell, which is read as None."""
    parsers = {
        column: (
            column,
            partial(parse_metadata, kind=kind, decimal_mark=infer_decimal_mark(row[column] for row in table.rows)),
        )
        for column, kind in kinds.items()
    }
    return _read_cells(table, rows, parsers, None)


def _read_cells[T](
    table: Table, rows: Sequence[Row], parsers: Mapping[str, tuple[str, Callable[[str], T]]], default: T
) -> tuple[list[dict[str, T]], list[str]]:
    values: list[dict[str, T]] = [{} for _ in rows]
    errors = []
    for name, (column, parser) in parsers.items():
        parse_cached = cache(parser)
        for row, row_values in zip(rows, values, strict=True):
            try:
                row_values[name] = parse_cached(row[column])
            except ValueError as error:
                row_values[name] = default
                errors.append(f"{table.format_location(row, column)}: {error}")
    return values, errors
