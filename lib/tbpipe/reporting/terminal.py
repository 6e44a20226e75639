"""Format the leaderboard and the QC warnings for a terminal."""

import csv
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from tbpipe.reporting.evaluation import CV, MEAN_OF_ALL, MEAN_OF_FINDINGS, MIN_OF_FINDINGS
from tbpipe.reporting.formatting import SYNTHETIC, UNRELIABLE, get_set_title

MAX_LINE_WIDTH = 100
_MAX_METHOD_WIDTH = 30
_MAX_TARGET_WIDTH = 8

Row = Mapping[str, str]


def format_leaderboard(path: Path) -> str:
    """Format the AUCs of the leaderboard CSV file at `path` within `MAX_LINE_WIDTH`. Per-class rows are omitted."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if ":" not in row["target"]]
    lines = []
    # Every set uses the cross-validation order, since test scores must not select a method.
    mean_aucs = {row["method"]: float(row["auc"]) for row in rows if row["target"] == MEAN_OF_ALL and row["set"] == CV}
    methods = sorted(dict.fromkeys(row["method"] for row in rows), key=lambda method: -mean_aucs.get(method, -1))
    for set_name in dict.fromkeys(row["set"] for row in rows):
        set_rows = [row for row in rows if row["set"] == set_name]
        lines += ["", f"AUC, {get_set_title(set_name).lower()}", *_format_table(set_rows, methods)]
    if any(row["auc"] and row["reliable"] == "False" for row in rows):
        lines += ["", f"* {UNRELIABLE}"]
    if any(row["synthetic"] == "True" for row in rows):
        lines += ["", *textwrap.wrap(SYNTHETIC, MAX_LINE_WIDTH)]
    return "\n".join(lines)


def format_qc_warnings(path: Path) -> str:
    """Wrap the warnings that the `check` stage wrote to `path`. The result is empty if there are none."""
    warnings = path.read_text(encoding="utf-8").splitlines()
    if not warnings:
        return ""
    paragraphs = [
        textwrap.fill(f"Warning: {warning}", MAX_LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for warning in warnings
    ]
    return "\n".join(["", *paragraphs, "`tbpipe check --list-flags` lists every flagged scan.", ""])


def _format_table(rows: Sequence[Row], methods: Sequence[str]) -> Iterator[str]:
    """Yield the lines of one set's table. Columns beyond `MAX_LINE_WIDTH` continue in another block below."""
    rows_by_key = {(row["method"], row["target"]): row for row in rows}
    targets = dict.fromkeys(row["target"] for row in rows if row["target"] not in (MEAN_OF_FINDINGS, MIN_OF_FINDINGS))
    method_column = [
        "method",
        *(name if len(name) <= _MAX_METHOD_WIDTH else f"{name[: _MAX_METHOD_WIDTH - 3]}..." for name in methods),
    ]
    method_width = max(map(len, method_column))
    blocks: list[list[tuple[list[str], list[str], int]]] = [[]]
    for target in sorted(targets, key=lambda name: name != MEAN_OF_ALL):
        is_mean = target == MEAN_OF_ALL
        values = [_format_cell(rows_by_key.get((method, target)), with_interval=is_mean) for method in methods]
        heading = ["mean  95% CI"] if is_mean else _wrap_heading(target)
        width = max(map(len, [*heading, *values])) + 1
        if method_width + sum(column[2] for column in blocks[-1]) + width > MAX_LINE_WIDTH:
            blocks.append([])
        blocks[-1].append((heading, values, width))
    for block in blocks:
        headings, columns, widths = zip(*block, strict=True)
        header_rows = [*zip_longest(method_column[:1], *(heading[::-1] for heading in headings), fillvalue="")][::-1]
        for label, *texts in [*header_rows, *zip(method_column[1:], *columns, strict=True)]:
            cells = (f" {text:{width - 1}}" for text, width in zip(texts, widths, strict=True))
            yield (label.ljust(method_width) + "".join(cells)).rstrip()


def _wrap_heading(name: str) -> list[str]:
    words = [
        "- ".join(textwrap.wrap(word, _MAX_TARGET_WIDTH - 1)) if len(word) > _MAX_TARGET_WIDTH else word
        for word in name.replace("_", " ").split() or [name]
    ]
    return textwrap.wrap(" ".join(words), _MAX_TARGET_WIDTH)


def _format_cell(row: Row | None, with_interval: bool) -> str:
    if not row or not row["auc"]:
        return "-"
    text = f"{float(row['auc']):.3f}"
    if with_interval and row["auc_low"]:
        text += f" {float(row['auc_low']):.2f}-{float(row['auc_high']):.2f}"
    return text + ("*" if row["reliable"] == "False" else " ")
