"""Score every method's predictions, and remove the tables of methods that the study no longer has."""

from collections.abc import Collection
from pathlib import Path

from tbpipe.io.files import remove_path
from tbpipe.io.tables import write_table
from tbpipe.reporting.leaderboard import leaderboard
from tbpipe.stages.job import Job
from tbpipe.stages.records import RecordStore
from tbpipe.stages.scoring import Scoring


def run(
    scoring: Scoring, results: list[Path] | None, predictions: list[Path], cv: list[Path], output: Path, job: Job
) -> None:
    """`results` are all that the study produces. None, under a further config file, removes nothing."""
    write_table(output, leaderboard(scoring.evaluate_methods(predictions, cv), scoring.synthetic))
    if results is not None:
        _remove_obsolete_results(job.records, results)


def _remove_obsolete_results(records: RecordStore, current_results: Collection[Path]) -> None:
    for path in records.list_results():
        record = records.read(path)
        if record and not record.is_extra and path not in current_results:
            remove_path(path)
            records.remove(path)
