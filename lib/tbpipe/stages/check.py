"""Stop the run if the cohort has duplicate scans or flipped headers. Otherwise write its QC warnings and folds."""

from pathlib import Path
from typing import Any

from tbpipe.errors import InputError
from tbpipe.io.files import write_text
from tbpipe.io.tables import write_table
from tbpipe.stages.qc_metrics import load_scan_metrics
from tbpipe.study.checks import CheckedScan, find_cohort_issues, get_qc_warnings


def run(
    scans: list[dict[str, Any]], keys: list[str], folds: dict[str, int], lungs: list[Path], output: list[Path]
) -> None:
    warnings_path, folds_path = output
    pairs = zip(scans, load_scan_metrics(lungs, keys), strict=True)
    checked = [CheckedScan(**scan, metrics=metrics) for scan, metrics in pairs]
    issues = get_qc_warnings(checked) + find_cohort_issues(checked)
    if errors := [issue.message for issue in issues if issue.level == "error"]:
        raise InputError("\n".join(errors))
    write_text(warnings_path, "".join(f"{issue.message}\n" for issue in issues))
    write_table(folds_path, [{"scan": scan, "fold": fold} for scan, fold in folds.items()])
