"""Validating a study before it runs."""

from collections.abc import Iterator, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path

from tbpipe.errors import InputError
from tbpipe.features.table_reader import read_feature_table
from tbpipe.imaging.lungs import read_lungs
from tbpipe.imaging.scan_metrics import compute_scan_metrics
from tbpipe.methods.resolution import resolve_methods
from tbpipe.plugins import add_import_directory
from tbpipe.processes import map_in_processes
from tbpipe.study.checks import CheckedScan, ValidationIssue
from tbpipe.study.config import Config
from tbpipe.study.label_checks import find_label_issues
from tbpipe.study.plan import load_plan
from tbpipe.study.sample import Sample
from tbpipe.study.sheet import Sheet, get_reading_settings

GENERATED = Path("results/phantoms")


def find_config_issues(study: Path, config: Config) -> list[ValidationIssue]:
    add_import_directory(study)
    try:
        with chdir(study):
            resolve_methods(config, plan=load_plan(Path()))
    except InputError as error:
        return [ValidationIssue("error", str(error))]
    return []


def find_sheet_issues(config: Config, sheet: Sheet) -> list[ValidationIssue]:
    errors = [ValidationIssue("error", message) for message in sheet.errors + sheet.fold_errors]
    return errors + find_label_issues(config, sheet.samples)


def find_feature_table_issues(study: Path, config: Config, samples: Sequence[Sample]) -> list[ValidationIssue]:
    """Read each feature table as the workflow will. One that does not exist may be the output of a user's rule."""
    scans = [sample.scan for sample in samples if sample.set != "exclude"]
    issues = []
    for path in config.feature_tables.values():
        if not (study / path).exists():
            issues.append(
                ValidationIssue("warning", f"{path} does not exist. Unless a rule makes it, correct the path.")
            )
            continue
        try:
            read_feature_table(study / path, scans, config.targets)
        except InputError as error:
            issues.append(ValidationIssue("error", str(error)))
    return issues


def select_readable_samples(study: Path, config: Config, samples: Sequence[Sample]) -> list[Sample]:
    """Select the samples to read: not phantoms that a rule has yet to generate, nor rows with invalid settings."""
    return [
        sample
        for sample in samples
        if sample.set != "exclude" and sample.cells["image"] and _has_valid_settings(config, sample)
        if not sample.image.is_relative_to(GENERATED) or (study / sample.image).exists()
    ]


def inspect_scans(
    study: Path, config: Config, samples: Sequence[Sample], cores: int
) -> Iterator[CheckedScan | ValidationIssue]:
    """Read each scan and its lungs as the workflow will, and yield the outcomes in order."""
    return map_in_processes(partial(_inspect_scan, study, config), samples, min(cores, len(samples)))


def _has_valid_settings(config: Config, sample: Sample) -> bool:
    try:
        get_reading_settings(config, sample)
    except InputError:
        return False
    return True


def _inspect_scan(study: Path, config: Config, sample: Sample) -> CheckedScan | ValidationIssue:
    settings = get_reading_settings(config, sample)
    try:
        scan, mask = read_lungs(study / sample.image, sample.mask and study / sample.mask, settings, sample.series)
    except InputError as error:
        return ValidationIssue("error", f"Scan '{sample.scan}': {error}", sample.scan)
    metrics = compute_scan_metrics(scan, mask)
    return CheckedScan(sample.scan, sample.patient, sample.site, sample.set, metrics)
