"""Infer each target's kind, classes and side, and each metadata column's kind, from a user's table."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from tbpipe.errors import InputError
from tbpipe.io.tables import Row, Table
from tbpipe.study.config import MetadataKind
from tbpipe.study.ids import format_names
from tbpipe.study.targets import Target
from tbpipe.study.values import BOOLEAN_VALUES, MISSING_VALUES, normalize_value

MAX_CLASS_COUNT = 20
_UNCERTAIN_VALUE = re.compile(
    r".*\?.*|\W+|(suspect|suspicious|possibl|probabl|maybe|likely|unknown|unclear|uncertain|unsure|equivocal|"
    r"indeterminate|inconclusive|pending|missing|not (done|assessed|known|available)|#).*|n\.?[ad]\.?|n/d|tbd|unk"
)
_INTEGER = re.compile(r"-?\d+")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")


def infer_target(table: Table, rows: Sequence[Row], column: str, positive: Sequence[str], multiclass: bool) -> Target:
    """Infer the target from the values in `column`, guided by the user's `positive` values or `multiclass` flag."""
    first_rows: dict[str, Row] = {}
    for row in rows:
        if (value := normalize_value(row[column])) not in MISSING_VALUES:
            first_rows.setdefault(value, row)
    ordered_values = sorted(
        first_rows, key=lambda value: (0, int(value), "") if _INTEGER.fullmatch(value) else (1, 0, value)
    )
    class_names = {value: _get_class_name(value, first_rows[value][column]) for value in ordered_values}
    location = f"{table.path}, column '{column}'"
    if not class_names:
        raise InputError(f"{location} has no label for any scan. Check --targets.")
    if len(class_names) > MAX_CLASS_COUNT:
        raise InputError(f"{location} has {len(class_names)} distinct values, too many for classes. Check --targets.")
    explicit_positives = [normalize_value(value) for value in positive]
    if not multiclass and (ambiguous_values := _find_ambiguous_values(ordered_values, explicit_positives)):
        other_values = (
            format_names([class_names[value] for value in ordered_values if value not in ambiguous_values])
            or "empty cells"
        )
        raise InputError(
            f"{table.format_location(first_rows[ambiguous_values[0]], column)}: "
            f"it is not clear what {format_names([class_names[value] for value in ambiguous_values])} "
            f"means beside {other_values}. Correct the table; or say that "
            f"it is missing with --unknown VALUE, which values are positive with --targets '{column}=VALUE,...', "
            f"or that each value is a class with --multiclass '{column}'."
        )
    if explicit_positives:
        return _make_target_from_positives(location, column, class_names, explicit_positives)
    if all(value in BOOLEAN_VALUES for value in ordered_values) and not multiclass:
        boolean_words = sorted(ordered_values, key=BOOLEAN_VALUES.__getitem__)
        is_boolean_pair = [BOOLEAN_VALUES[word] for word in boolean_words] == [False, True]
        return Target(
            column=column, classes=tuple(class_names[word] for word in boolean_words) if is_boolean_pair else ("0", "1")
        )
    if len(ordered_values) <= 2:
        raise InputError(
            f"{location} contains {format_names(list(class_names.values()))}, which does not say what is positive. "
            f"Specify it, as in --targets '{column}={class_names[ordered_values[-1]]}'."
        )
    return Target(column=column, kind="multiclass", classes=tuple(class_names.values()))


def infer_side(target: Target) -> Target:
    """Return `target` with the side and finding that its column name gives, as in LeftLungAffected or caverns_right."""
    words = [word.lower() for word in _WORD.findall(target.column)]
    sides = [word for word in words if word in ("left", "right")]
    if len(sides) != 1:
        return target
    finding = "_".join(word for word in words if word not in (*sides, "lung", "side", "sided", "ctr")) or "affected"
    return target.model_copy(update={"side": sides[0], "finding": finding})


def make_target_name(column: str) -> str:
    return re.sub(r"[^\w-]+", "_", column).strip("_-") or "target"


def infer_metadata_kind(rows: Sequence[Row], column: str) -> MetadataKind:
    """Return "numeric" if most cells are, so that a single "<5" is reported and does not make age categorical."""
    value_counts = Counter(value for row in rows if (value := normalize_value(row[column])) not in MISSING_VALUES)
    if all(value in BOOLEAN_VALUES for value in value_counts):
        return "numeric"
    numeric_count = sum(
        count for value, count in value_counts.items() if re.match(r"[-+\N{MINUS SIGN}]?[.,]?\d", value)
    )
    return "numeric" if 2 * numeric_count > value_counts.total() else "categorical"


def _get_class_name(value: str, cell: str) -> str:
    return value if _INTEGER.fullmatch(value) else " ".join(cell.split())


def _find_ambiguous_values(values: Sequence[str], explicit_positives: Sequence[str]) -> list[str]:
    """Return the values that look like a remark or a missing-value code rather than a class."""
    if uncertain_values := [
        value for value in values if _UNCERTAIN_VALUE.fullmatch(value) and value not in explicit_positives
    ]:
        return uncertain_values
    if len(values) <= 2:
        return []
    other_values = [value for value in values if value not in BOOLEAN_VALUES]
    numbers = [int(value) for value in values if _INTEGER.fullmatch(value)]
    if len(numbers) == len(values):
        # Missing-value codes such as -1, 9 and 99 lie outside the range of the grades.
        grades = [number for number in numbers if number >= 0]
        end = next((i for i in range(1, len(grades)) if grades[i] - grades[i - 1] > 3), len(grades))
        return [value for value in values if int(value) not in grades[:end] and value not in explicit_positives]
    if explicit_positives:
        return []
    if {BOOLEAN_VALUES[value] for value in values if value in BOOLEAN_VALUES} == {False, True}:
        return other_values
    is_numeric = len(numbers) > 1 or any(re.fullmatch(r"-?\d*[.,]\d+", value) for value in values)
    return [value for value in other_values if not _INTEGER.fullmatch(value)] if is_numeric else []


def _make_target_from_positives(
    location: str, column: str, class_names: Mapping[str, str], explicit_positives: Sequence[str]
) -> Target:
    """Return a binary or ordinal target in which `explicit_positives` are the positive classes."""
    all_integers = all(_INTEGER.fullmatch(value) for value in (*class_names, *explicit_positives))
    # A grade that no scan has may still be listed, as in severity=1,2,3.
    absent_values = [value for value in explicit_positives if value not in class_names]
    if (
        (absent_values and not all_integers)
        or len(absent_values) == len(explicit_positives)
        or set(class_names) <= set(explicit_positives)
    ):
        raise InputError(
            f"{location} contains {format_names(list(class_names.values()), MAX_CLASS_COUNT)}. "
            f"Name some but not all of them as positive, not {format_names(explicit_positives)}."
        )
    positive = list(dict.fromkeys(explicit_positives))
    ordered_values = [value for value in class_names if value not in positive] + positive
    if len(ordered_values) == 2:
        return Target(column=column, classes=tuple(class_names[value] for value in ordered_values))
    classes = tuple(
        class_names.get(value, value) for value in (sorted(ordered_values, key=int) if all_integers else ordered_values)
    )
    return Target(
        column=column,
        kind="ordinal",
        classes=classes,
        positive=tuple(class_names.get(value, value) for value in positive),
    )
