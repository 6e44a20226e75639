"""Write the directory of a new study."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from tbpipe.errors import InputError
from tbpipe.importers.cohort import ImportedCohort
from tbpipe.io.files import write_text
from tbpipe.io.grids import Grid
from tbpipe.io.tables import Table, raise_errors, write_table
from tbpipe.methods.registry import DEFAULT_METHODS
from tbpipe.study.config import CONFIG, Config, parse_config
from tbpipe.study.folds import MIN_FOLD_COUNT, assign_folds, select_test_patients
from tbpipe.study.imageclef import TARGETS
from tbpipe.study.plan import PLAN
from tbpipe.study.sample import Sample
from tbpipe.study.sheet import RESERVED_COLUMNS, SERIES_PATH, parse_sheet, read_samples
from tbpipe.study.shipped import SHIPPED

SNAKEFILE_PATH = Path("Snakefile")
PROFILE_PATH = Path("slurm/config.yaml")
SAMPLES_PATH = Path("config/samples.csv")
PAPERS_PATH = Path("config/papers.yaml")


@dataclass(frozen=True)
class StudyOptions:
    preset: str = "cpu"
    seed: int = 0
    synthetic: bool = False
    test_fraction: float | None = None


def check_no_existing_study(study_directory: Path) -> None:
    """Raise `InputError` if `study_directory` is a file or contains any file that `write_study` creates."""
    if study_directory.exists() and not study_directory.is_dir():
        raise InputError(f"{study_directory} is a file. Choose another name for the study.")
    for file in (SNAKEFILE_PATH, CONFIG, SAMPLES_PATH, SERIES_PATH, PROFILE_PATH, PAPERS_PATH, PLAN):
        if os.path.lexists(study_directory / file):
            raise InputError(
                f"{study_directory / file} exists, and a study is never overwritten. Choose another directory."
            )


def write_study(study_directory: Path, cohort: ImportedCohort, options: StudyOptions) -> tuple[Config, list[Sample]]:
    """Assign the folds and write the study. Nothing is written unless `cohort` is valid."""
    check_no_existing_study(study_directory)
    config_yaml = format_config(cohort, options)
    config = parse_config(yaml.safe_load(config_yaml))
    rows = _assign_sets_and_folds(cohort, config, options.test_fraction)
    for row in rows:
        row.update(
            {
                column: _make_portable_path(row[column], study_directory)
                for column in ("image", "mask")
                if row.get(column)
            }
        )
    series_rows = [{**row, "image": _make_portable_path(str(row["image"]), study_directory)} for row in cohort.series]
    non_empty_columns = {column for row in rows for column, cell in row.items() if cell} | {"patient", *config.metadata}
    columns = [column for column in RESERVED_COLUMNS if column in non_empty_columns]
    columns += dict.fromkeys(column for row in rows for column in row if column not in RESERVED_COLUMNS)
    try:
        write_table(study_directory / SAMPLES_PATH, rows, columns)
        if series_rows:
            write_table(study_directory / SERIES_PATH, series_rows)
        write_text(study_directory / CONFIG, config_yaml)
        for file in (PROFILE_PATH, SNAKEFILE_PATH, *([PAPERS_PATH] if config.targets.keys() >= TARGETS.keys() else [])):
            write_text(study_directory / file, (SHIPPED / file).read_text(encoding="utf-8"))
    except UnicodeEncodeError as error:
        raise InputError(f"A file's name is not UTF-8 text. Rename it: {error.object.strip()}") from None
    except OSError as error:
        raise InputError(f"{study_directory} cannot be written: {error.strerror}. Choose another directory.") from None
    return config, read_samples(study_directory, config)


def format_config(cohort: ImportedCohort, options: StudyOptions) -> str:
    targets = {name: target.model_dump(mode="json", exclude_defaults=True) for name, target in cohort.targets.items()}
    synthetic_line = "synthetic: true  # The findings are simulated, which is said wherever scores are shown.\n"
    return f"""\
# The scans, labels and folds are in samples.csv. After any change, run `tbpipe check`.
format: 1
preset: {options.preset}  # quick: a first look; cpu: a serious run without a GPU; full: the papers' sizes, for GPUs
seed: {options.seed}
{synthetic_line if options.synthetic else ""}
# What is predicted. A binary target's `classes` are its negative and its positive value; by default 0 and 1.
{_format_section("targets", targets)}
# The only other columns of samples.csv that reach a model: numeric or categorical.
{_format_section("metadata", cohort.metadata)}
# Each method gets a row in the comparison. Delete a line to skip one, or add a line for a variant.
{_format_section("methods", DEFAULT_METHODS)}"""


def _format_section(name: str, entries: Mapping[str, object]) -> str:
    """Format a YAML mapping with one line per entry. PyYAML quotes values, so a class `no` or `007` stays a string."""
    lines = [
        yaml.safe_dump({key: value}, default_flow_style=True, sort_keys=False, allow_unicode=True, width=10_000)
        for key, value in entries.items()
    ]
    return f"{name}:\n" + "".join(f"  {line.strip()[1:-1]}\n" for line in lines) if lines else f"{name}: {{}}\n"


def _assign_sets_and_folds(cohort: ImportedCohort, config: Config, test_fraction: float | None) -> list[dict[str, str]]:
    """Return the rows of `cohort` with the `set` and `fold` columns filled in."""
    sheet = parse_sheet(Table((), tuple(cohort.rows), Grid(cohort.source, []), 0), config)
    raise_errors(sheet.errors)
    train_samples = [sample for sample in sheet.samples if sample.set == "train"]
    test_patients: set[str] = set()
    if test_fraction and train_samples:
        test_patients = select_test_patients(train_samples, config.targets, test_fraction, config.seed)
        if not test_patients:
            raise InputError(f"--test-fraction {test_fraction} is less than one patient. Raise it, or leave it out.")
        train_samples = [sample for sample in train_samples if sample.patient not in test_patients]
    patient_count = len({sample.patient for sample in train_samples})
    if patient_count < MIN_FOLD_COUNT:
        raise InputError(
            f"{cohort.source}: cross-validation needs at least {MIN_FOLD_COUNT} training patients, but there "
            f"{'is 1' if patient_count == 1 else f'are {patient_count}'}, with {len(train_samples)} scans. "
            "If the DICOM files give several people one id, name a column with --patient. " + " ".join(cohort.notes)
        )
    folds = assign_folds(train_samples, config.targets, config.fold_count, config.seed)
    return [
        {
            **sample.cells,
            "set": "test" if sample.set == "train" and sample.patient in test_patients else sample.set,
            "fold": str(folds.get(sample.scan, "")),
        }
        for sample in sheet.samples
    ]


def _make_portable_path(path: str, study_directory: Path) -> str:
    """Return a relative path for a file inside the study, so that the study can be moved, else an absolute path."""
    # A symlink to a file keeps its own name, whose suffix determines the format.
    file = Path(path)
    study_root = study_directory.resolve()
    absolute_path = file.resolve() if file.is_dir() else file.parent.resolve() / file.name
    return str(absolute_path.relative_to(study_root) if absolute_path.is_relative_to(study_root) else absolute_path)
