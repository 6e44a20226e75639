"""The section on the cohort: included and excluded scans, Table 1, and statistics by site and fold."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tbpipe.imaging.qc.summary import summarize_qc_flags
from tbpipe.reporting.blocks import Block, Group, Section, Table, Text
from tbpipe.reporting.comparison import CohortScan, Comparison, StudyRecord
from tbpipe.reporting.formatting import format_count
from tbpipe.reporting.sections.gallery import build_scan_gallery
from tbpipe.reporting.sections.table_one import build_table_one
from tbpipe.reporting.subgroups import MISSING_LEVEL
from tbpipe.reporting.tables import make_plain_table
from tbpipe.study.targets import UNKNOWN, Labels, Targets, get_probability_columns

type Subsets = dict[str, list[CohortScan]]
"""The scans of each table row, by its label in the ``part`` column."""


def build_cohort_section(comparison: Comparison, study: StudyRecord) -> Section:
    included = [scan for scan in study.cohort if scan.set != "exclude"]
    excluded = [scan for scan in study.cohort if scan.set == "exclude"]
    train_count = sum(scan.set == "train" for scan in included)
    subsets = _split_into_subsets(included)
    blocks: list[Block] = [
        Text(
            f"The sample sheet lists {format_count(len(study.cohort), 'scan')}: {train_count:,} for training, "
            f"{len(included) - train_count:,} for testing and {len(excluded):,} excluded."
        ),
        *_build_exclusion_blocks(excluded, comparison.anonymous),
        build_table_one(study, comparison.targets),
    ]
    if subsets:
        tables = [
            _build_size_table(subsets, study),
            _build_label_table(subsets, comparison.targets),
            _build_missing_value_block(subsets, comparison.targets),
        ]
        blocks.append(Group(tables, "Scans, labels and missing values by site and fold"))
    flags_by_scan = {scan.scan: study.metrics[scan.scan].qc_flags for scan in included}
    qc_warnings = summarize_qc_flags(flags_by_scan, name_scans=not comparison.anonymous)
    blocks += [Text(warning, "warning") for warning in qc_warnings]
    if not comparison.anonymous:
        blocks.append(build_scan_gallery(included, study.metrics, comparison.images))
    return Section("cohort", "The cohort", blocks)


def _split_into_subsets(scans: list[CohortScan]) -> Subsets:
    subsets = {}
    for site in sorted({scan.site or MISSING_LEVEL for scan in scans} if any(scan.site for scan in scans) else ()):
        subsets[f"site {site}"] = [scan for scan in scans if (scan.site or MISSING_LEVEL) == site]
    for fold in sorted({scan.fold for scan in scans if scan.fold is not None}):
        subsets[f"fold {fold}"] = [scan for scan in scans if scan.fold == fold]
    return subsets


def _build_exclusion_blocks(excluded: Sequence[CohortScan], anonymous: bool) -> Iterator[Block]:
    if not excluded:
        return
    reason_counts = Counter(scan.reason or "no reason is given" for scan in excluded)
    reasons = pd.DataFrame(reason_counts.most_common(), columns=["reason", "scans"])
    yield make_plain_table("excluded", "Why scans are excluded.", reasons)
    if not anonymous:
        scans = pd.DataFrame([(scan.scan, scan.reason) for scan in excluded], columns=["scan", "reason"])
        yield Group([make_plain_table("excluded-scans", "The excluded scans.", scans)], "Which scans are excluded")


def _build_size_table(subsets: Subsets, study: StudyRecord) -> Table:
    rows = []
    for name, scans in subsets.items():
        spacing_mm = np.array([study.metrics[scan.scan].spacing_mm[2] for scan in scans])
        rows.append(
            {
                "part": name,
                "scans": len(scans),
                "patients": len({scan.patient for scan in scans}),
                "thinnest (mm)": spacing_mm.min(),
                "median (mm)": np.median(spacing_mm),
                "thickest (mm)": spacing_mm.max(),
            }
        )
    caption = "Scans, patients and slice thickness (the distance between axial slices) by site and fold."
    return make_plain_table("cohort-sizes", caption, pd.DataFrame(rows).round(2))


def _build_label_table(subsets: Subsets, targets: Targets) -> Table:
    def format_prevalence(y_true: np.ndarray) -> str | None:
        positive_count = np.sum(y_true == 1)
        labeled_count = np.sum(~np.isnan(y_true))
        return f"{positive_count} ({positive_count / labeled_count:.0%})" if labeled_count else None

    rows = []
    for name, scans in subsets.items():
        labels = Labels(targets, np.array([scan.classes for scan in scans]))
        rows.append([name, *map(format_prevalence, labels.binary.T)])
    caption = "Positive scans, and their percentage of the labelled scans."
    return make_plain_table(
        "cohort-labels", caption, pd.DataFrame(rows, columns=["part", *get_probability_columns(targets)])
    )


def _build_missing_value_block(subsets: Subsets, targets: Targets) -> Block:
    def list_missing_columns(scan: CohortScan) -> list[str]:
        unlabeled = (name for name, label in zip(targets, scan.classes, strict=True) if label == UNKNOWN)
        missing = (name for name, value in scan.metadata.items() if value is None)
        return [*(f"{name} (label)" for name in unlabeled), *(f"{name} (metadata)" for name in missing)]

    counts_by_subset = {
        name: Counter(column for scan in scans for column in list_missing_columns(scan))
        for name, scans in subsets.items()
    }
    columns = list(dict.fromkeys(column for counts in counts_by_subset.values() for column in counts))
    if not columns:
        return Text("No label and no metadata value is missing in any site or fold.")
    rows = [
        {"part": name} | {column: counts[column] for column in columns} for name, counts in counts_by_subset.items()
    ]
    return make_plain_table(
        "cohort-missing", "Scans with a missing value. Complete columns are omitted.", pd.DataFrame(rows)
    )
