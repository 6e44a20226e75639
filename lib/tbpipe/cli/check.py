"""`tbpipe check`"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tbpipe.cli.options import DEFAULT_CORES, CoresOption
from tbpipe.cli.terminal import create_progress_bar, print_lines
from tbpipe.errors import InputError

if TYPE_CHECKING:
    from tbpipe.study.checks import ValidationIssue
    from tbpipe.study.sheet import Sheet


def check(
    study: Annotated[Path, typer.Argument(metavar="[STUDY]", help="The study directory.")] = Path(),
    exclude_failed: Annotated[
        bool, typer.Option("--exclude-failed", help="Mark the scans that fail as excluded, with the reason.")
    ] = False,
    list_flags: Annotated[
        bool, typer.Option("--list-flags", help="Also print every QC flag of every scan, one to a line.")
    ] = False,
    cores: CoresOption = DEFAULT_CORES,
) -> None:
    """List every error and warning in a study's cohort, before any training."""
    from tbpipe.importers.inspection import (
        find_config_issues,
        find_feature_table_issues,
        find_sheet_issues,
        inspect_scans,
        select_readable_samples,
    )
    from tbpipe.importers.sheet_edits import exclude_scans
    from tbpipe.importers.summary import describe_cohort, describe_images
    from tbpipe.study.checks import CheckedScan, ValidationIssue, find_cohort_issues, get_qc_warnings
    from tbpipe.study.config import load_config
    from tbpipe.study.sheet import load_sheet

    config = load_config(study)
    issues = find_config_issues(study, config)
    try:
        sheet = load_sheet(study, config)
    except InputError as error:
        _report_issues([*issues, ValidationIssue("error", str(error))])
        return

    samples = select_readable_samples(study, config, sheet.samples)
    with create_progress_bar() as bar:
        outcomes = list(bar.track(inspect_scans(study, config, samples, cores), len(samples), description="Reading"))
    checked_scans = [outcome for outcome in outcomes if isinstance(outcome, CheckedScan)]
    failures = [outcome for outcome in outcomes if isinstance(outcome, ValidationIssue)] + find_cohort_issues(
        checked_scans
    )

    if exclude_failed and failures and not checked_scans:
        print_lines("No scan could be read, which points to a common cause, so none was excluded.", "")
    elif exclude_failed and (reasons := _get_exclusion_reasons(failures, sheet)):
        exclude_scans(study, config, reasons)
        print_lines(*(f"Excluded: {reason}" for reason in reasons.values()), "")
        sheet = load_sheet(study, config)
        failures = [failure for failure in failures if failure.scan not in reasons]
        checked_scans = [scan for scan in checked_scans if scan.scan not in reasons]

    print_lines(describe_cohort(config, sheet.samples), "")
    if checked_scans:
        print_lines(describe_images([scan.metrics for scan in checked_scans]), "")
    if list_flags:
        print_lines(
            *(f"{scan.scan}: {flag.name}: {flag.message}" for scan in checked_scans for flag in scan.metrics.qc_flags),
            "",
        )
    issues += find_feature_table_issues(study, config, sheet.samples)
    _report_issues(get_qc_warnings(checked_scans) + issues + find_sheet_issues(config, sheet) + failures)


def _get_exclusion_reasons(failures: Sequence[ValidationIssue], sheet: Sheet) -> dict[str, str]:
    """Return the failure messages by scan id. Duplicate ids are skipped, since they do not identify a row."""
    row_counts = Counter(sample.scan for sample in sheet.samples)
    return {failure.scan: failure.message for failure in failures if failure.scan and row_counts[failure.scan] == 1}


def _report_issues(issues: Sequence[ValidationIssue]) -> None:
    """Print `issues` and their counts, and exit with status 1 if any is an error."""
    # Errors come last, where they stay on the screen.
    warnings, errors = ([issue for issue in issues if issue.level == level] for level in ("warning", "error"))
    print_lines(*(f"{issue.level.capitalize()}: {issue.message}" for issue in (*warnings, *errors)))
    print_lines(f"{len(errors)} error{'s' * (len(errors) != 1)}, {len(warnings)} warning{'s' * (len(warnings) != 1)}.")
    if any(error.scan for error in errors):
        print_lines("`tbpipe check --exclude-failed` excludes the scans that failed.")
    if errors:
        raise typer.Exit(1)
