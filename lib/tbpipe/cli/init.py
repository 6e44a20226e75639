"""`tbpipe init`"""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tbpipe.cli.terminal import create_progress_bar, print_lines
from tbpipe.errors import InputError

IMAGECLEF_PANEL = "The ImageCLEF 2019 cohort"
CUSTOM_PANEL = "A custom cohort"


class Preset(StrEnum):
    quick = "quick"
    cpu = "cpu"
    full = "full"


class MultiValueCommand(TyperCommand):
    """Expands `--targets A B` to `--targets A --targets B`, the only form that the parser accepts."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        multi_value_flags = {name for option in self.params if option.multiple for name in option.opts}
        expanded_args: list[str] = []
        current_flag = None
        for argument in args:
            if argument.startswith("--"):
                current_flag = argument.partition("=")[0]
            elif current_flag in multi_value_flags and expanded_args[-1] != current_flag:
                expanded_args.append(current_flag)
            expanded_args.append(argument)
        return super().parse_args(ctx, expanded_args)


def _make_option(panel: str, metavar: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, rich_help_panel=panel, show_default=False)


def init(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The directory to create.", show_default=False)],
    scans: Annotated[
        Path | None, _make_option(CUSTOM_PANEL, "DIR", "NIfTI, NRRD, MetaImage or DICOM, at any depth.")
    ] = None,
    labels: Annotated[
        Path | None, _make_option(CUSTOM_PANEL, "TABLE", "A CSV, TSV or xlsx file with a row per scan.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        _make_option(CUSTOM_PANEL, "COL...", "What to predict. COL=2 or COL=1,2,3 sets the positive values."),
    ] = None,
    multiclass: Annotated[
        list[str] | None, _make_option(CUSTOM_PANEL, "COL...", "Targets in which each value is a class.")
    ] = None,
    metadata: Annotated[
        list[str] | None, _make_option(CUSTOM_PANEL, "COL...", "Model inputs. COL=categorical treats numbers as codes.")
    ] = None,
    unknown: Annotated[
        list[str] | None, _make_option(CUSTOM_PANEL, "VALUE...", "Values that mean an empty cell.")
    ] = None,
    masks: Annotated[Path | None, _make_option(CUSTOM_PANEL, "DIR", "Lung masks, named after their scans.")] = None,
    id_column: Annotated[
        str | None, _make_option(CUSTOM_PANEL, "COL", "The column that names the scans.", "--id")
    ] = None,
    date: Annotated[
        str | None, _make_option(CUSTOM_PANEL, "COL", "The scan's date, where --id names patients.")
    ] = None,
    patient: Annotated[str | None, _make_option(CUSTOM_PANEL, "COL", "The patient id. By default, from DICOM.")] = None,
    site: Annotated[str | None, _make_option(CUSTOM_PANEL, "COL", "The hospital or scanner.")] = None,
    test: Annotated[str | None, _make_option(CUSTOM_PANEL, "COL=VALUE", "The rows that form the test set.")] = None,
    test_fraction: Annotated[
        float | None, _make_option(CUSTOM_PANEL, "F", "Or the fraction of scans to hold out.")
    ] = None,
    imageclef: Annotated[
        Path | None, _make_option(IMAGECLEF_PANEL, "DIR", "The directory with the unpacked download.")
    ] = None,
    test_labels: Annotated[
        Path | None, _make_option(IMAGECLEF_PANEL, "TABLE", "Labels with which to score the test set.")
    ] = None,
    preset: Annotated[Preset, typer.Option(help="Sizes and budgets.")] = Preset.cpu,
    seed: Annotated[int, typer.Option(min=0, help="For the folds and all training.")] = 0,
    synthetic: Annotated[bool, typer.Option("--synthetic", help="Mark the findings as simulated.")] = False,
) -> None:
    """Create a study from a cohort of scans and its labels."""
    from tbpipe.importers.imageclef import import_imageclef
    from tbpipe.importers.options import ImportOptions, parse_metadata_kinds, parse_targets, parse_test_selector
    from tbpipe.importers.planning import write_plan
    from tbpipe.importers.study_writer import StudyOptions, check_no_existing_study, write_study
    from tbpipe.importers.summary import describe_cohort
    from tbpipe.study.label_checks import find_label_issues
    from tbpipe.study.plan import PLAN

    check_no_existing_study(study)
    if test_fraction is not None and (test or not 0 < test_fraction < 1):
        raise InputError("Give either --test COL=VALUE, or --test-fraction with a number between 0 and 1.")
    if imageclef:
        custom_options = (
            scans,
            labels,
            targets,
            multiclass,
            metadata,
            unknown,
            masks,
            id_column,
            date,
            patient,
            site,
            test,
        )
        if any(custom_options) or test_fraction:
            raise InputError(
                "--imageclef defines the scans, columns and test set. Omit the options for custom cohorts."
            )
        cohort = import_imageclef(imageclef, test_labels)
    elif test_labels:
        raise InputError("--test-labels goes with --imageclef. Put all labels in one table, and give --test COL=VALUE.")
    elif scans and labels and (targets or multiclass):
        from tbpipe.importers.custom_cohort import import_custom_cohort

        options = ImportOptions(
            scans=scans,
            labels=labels,
            targets=parse_targets(targets or []) | dict.fromkeys(multiclass or [], ((),)),
            metadata=parse_metadata_kinds(metadata or []),
            multiclass=multiclass or (),
            unknown=unknown or (),
            masks=masks,
            id=id_column,
            date=date,
            patient=patient,
            site=site,
            test=parse_test_selector(test) if test else None,
        )
        with create_progress_bar() as bar:
            task = bar.add_task("Searching directories", total=None)
            cohort = import_custom_cohort(options, lambda _: bar.advance(task))
    else:
        raise InputError("Give --scans DIR --labels TABLE --targets COL..., or --imageclef DIR.")

    config, samples = write_study(study, cohort, StudyOptions(preset.value, seed, synthetic, test_fraction))
    print_lines(describe_cohort(config, samples), "")
    print_lines(*(f"Note: {note}" for note in cohort.notes))
    print_lines(*(f"Warning: {issue.message}" for issue in find_label_issues(config, samples)), "")
    if properties := write_plan(study, config, samples):
        print_lines(f"{PLAN} fits the methods to {properties.describe()}.")
    else:
        print_lines(f"Note: no training scan could be read for {PLAN}. Run `tbpipe check`, and then `tbpipe plan`.")
    print_lines(f"The study's preset is {preset.value}: quick is a first look, cpu needs no GPU, full is for GPUs.")
    print_lines(f"Wrote {study}. Next:", f"  cd {shlex.quote(str(study))}", "  tbpipe check", "  snakemake --cores all")
