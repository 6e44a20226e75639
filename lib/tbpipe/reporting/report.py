"""The study report: a self-contained HTML page, and each of its figures and tables as a file for publication."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tbpipe.io.files import write_atomically, write_text
from tbpipe.io.tables import write_table
from tbpipe.reporting.blocks import Figure, Gallery, Listing, Section, Table, flatten_blocks
from tbpipe.reporting.comparison import Comparison
from tbpipe.reporting.leaderboard import leaderboard
from tbpipe.reporting.pages import render_page
from tbpipe.reporting.sections.baseline import build_baseline_section
from tbpipe.reporting.sections.cohort import build_cohort_section
from tbpipe.reporting.sections.control import build_control_section
from tbpipe.reporting.sections.groups import build_group_sections
from tbpipe.reporting.sections.importance import build_importance_section
from tbpipe.reporting.sections.methodology import build_methodology_section
from tbpipe.reporting.sections.overview import build_overview_section
from tbpipe.reporting.sections.targets import build_targets_section
from tbpipe.reporting.sections.training import build_training_section


def write_report(comparison: Comparison, page_path: Path, output_directory: Path) -> None:
    """Write the report's HTML page, and its figures and tables as separate files.

    Parameters
    ----------
    comparison : Comparison
        The evaluations and everything else that the report shows.
    page_path : Path
        The HTML file to write.
    output_directory : Path
        The directory for the SVG, PDF and CSV files. An existing directory is replaced with all its content.
    """
    sections = build_sections(comparison)
    with write_atomically(output_directory) as temporary_path:
        temporary_path.mkdir()
        _write_files(sections, temporary_path, comparison.synthetic)
    html = render_page(
        "report.html",
        title=comparison.title,
        synthetic=comparison.synthetic,
        sections=sections,
        directory_name=output_directory.name,
    )
    write_text(page_path, html)


def build_sections(comparison: Comparison) -> list[Section]:
    """Build the sections that apply to `comparison`, in page order."""
    scores = leaderboard(comparison.evaluations, comparison.synthetic)
    study = comparison.study
    group_sections, site_warnings = build_group_sections(comparison)
    warnings = [*comparison.warnings, *site_warnings, *_describe_missing_patient_ids(comparison)]
    sections = [
        build_overview_section(comparison, scores, warnings),
        build_baseline_section(comparison),
        build_control_section(comparison),
        *group_sections,
        build_targets_section(comparison, scores),
        build_importance_section(comparison, study) if study else None,
        *([build_cohort_section(comparison, study), build_training_section(comparison, study)] if study else []),
        build_methodology_section(comparison),
    ]
    return [section for section in sections if section]


def _describe_missing_patient_ids(comparison: Comparison) -> Iterator[str]:
    scans = [scan for scan in (comparison.study.cohort if comparison.study else ()) if scan.set != "exclude"]
    if missing_count := sum(not scan.patient_is_named for scan in scans):
        subject = "No scan has a" if missing_count == len(scans) else f"{missing_count:,} of the scans have no"
        yield (
            f"{subject} patient id, so each scan was taken to be a different person. "
            "If anyone was scanned twice, the scores are too high."
        )


def _write_files(sections: Sequence[Section], directory: Path, synthetic: bool) -> None:
    for block in flatten_blocks([block for section in sections for block in section.blocks]):
        if isinstance(block, Table | Gallery | Figure) and block.data is not None:
            data = block.data.assign(synthetic=True) if synthetic else block.data
            write_table(directory / f"{block.name}.csv", data)
        match block:
            case Figure():
                for extension, content in block.files.items():
                    (directory / f"{block.name}.{extension}").write_bytes(content)
            case Listing():
                write_text(directory / block.file_name, block.text)
