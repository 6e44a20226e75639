"""The content of an output directory: the results of this run, merged with those of earlier runs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from tbpipe.batch.outputs import OutputDirectory
from tbpipe.batch.record import Outcome, Record, get_record_path
from tbpipe.batch.tables import LESIONS, MEASUREMENTS, PREDICTIONS, write_measurement_tables, write_prediction_table
from tbpipe.batch.tasks import ScanResult, Task
from tbpipe.errors import InputError
from tbpipe.importers.output_layout import (
    FINDING_NAMES,
    LUNGS_FILE,
    get_directory_name,
    get_heatmap_name,
    get_report_name,
)
from tbpipe.io.tables import read_table
from tbpipe.study.ids import format_names

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Predictor:
    """The origin and the columns of predictions.csv."""

    model_digest: str
    method: str
    columns: Sequence[str]


class ResultStore:
    """Save results so that a scan's rows and files always come from the same run.

    The constructor raises `InputError`, before any scan is read, if the run would replace a user's file or lose a row.

    Parameters
    ----------
    root : Path
        The output directory.
    tasks : sequence of Task
        The scans of this run.
    predictor : Predictor or None
        None for `tbpipe measure`.
    """

    def __init__(self, root: Path, tasks: Sequence[Task], predictor: Predictor | None) -> None:
        self._directory = OutputDirectory(root)
        self._predictor = predictor
        self._version = version("tbpipe")
        self._tasks = {task.outcome.scan: task for task in tasks}
        self._mask_paths = {task.mask.resolve() for task in tasks if task.mask}
        self._check_user_files()
        self._outcomes: dict[str, Outcome] = {}
        """The rows of the tables, by scan id."""
        self._outdated: dict[str, Outcome] = {}
        """Earlier results of this run's scans that cannot share a table with the new ones."""
        self._load_measurements()
        self._load_predictions()
        # A run of all scans orders the rows as a first run does. Otherwise the earlier rows keep their positions.
        earlier_ids = [] if self._outcomes.keys() <= self._tasks.keys() else list(self._outcomes)
        self._row_order = list(dict.fromkeys([*earlier_ids, *self._tasks]))

    def save_result(self, result: ScanResult) -> None:
        """Write one scan's files, and remove those of earlier runs that they do not replace."""
        outcome = result.outcome
        root = self._directory.root
        files = {root / path: content for path, content in result.files.items() if not self._is_mask(root / path)}
        self._directory.check_replaceable(files)
        for path, content in files.items():
            with self._directory.replace_file(path) as temporary_path:
                temporary_path.write_bytes(content)
        self._remove_outputs(outcome.scan, keep=list(files))
        # A scan's id depends on the other scans of the run, so an earlier run may have given it another.
        for other in [other for other in self._outcomes.values() if _is_same_scan(other, outcome)]:
            if other.scan != outcome.scan:
                del self._outcomes[other.scan]
                self._remove_outputs(other.scan)
        self._outdated.pop(outcome.scan, None)
        self._outcomes[outcome.scan] = outcome

    def write_tables(self) -> None:
        while self._outdated:
            self._remove_outputs(self._outdated.popitem()[0])
        outcomes = [self._outcomes[scan_id] for scan_id in self._row_order if scan_id in self._outcomes]
        write_measurement_tables(self._directory, self.make_record(outcomes))
        if self._predictor:
            record = self.make_record([outcome for outcome in outcomes if outcome.probabilities or outcome.error])
            write_prediction_table(self._directory, record, self._predictor.columns)

    def make_record(self, outcomes: Sequence[Outcome]) -> Record:
        model, method = (self._predictor.model_digest, self._predictor.method) if self._predictor else (None, None)
        return Record(tbpipe=self._version, model=model, method=method, scans=tuple(outcomes))

    def _check_user_files(self) -> None:
        root = self._directory.root
        columns = self._predictor.columns if self._predictor else ()
        tables = [root / MEASUREMENTS, *([root / PREDICTIONS] if self._predictor else [])]
        paths = [*tables, *map(get_record_path, tables), root / LESIONS]
        names = [LUNGS_FILE, *(f"{finding}.nii.gz" for finding in FINDING_NAMES), *map(get_heatmap_name, columns)]
        for scan_id, task in self._tasks.items():
            scan_directory = root / get_directory_name(scan_id)
            paths.append(root / get_report_name(scan_id))
            if task.nifti:
                paths += [scan_directory] if scan_directory.is_file() else [scan_directory / name for name in names]
            elif not task.mask and self._directory.is_user_file(scan_directory / LUNGS_FILE):
                log.warning(
                    "%s was edited but is not used. To use it, add --masks %s.", scan_directory / LUNGS_FILE, root
                )
        self._directory.check_replaceable(path for path in paths if not self._is_mask(path))

    def _load_measurements(self) -> None:
        """Keep the rows of other scans, and those of this run's scans until they are replaced."""
        table_path = self._directory.root / MEASUREMENTS
        record = self._read_record(table_path)
        if not record:
            return
        # Failures of other scans have no row, and their paths may be mere typing errors.
        earlier = {outcome.scan: outcome for outcome in record.scans if outcome.measurements}
        for scan_id, outcome in earlier.items():
            task = self._tasks.get(scan_id)
            if task and _is_other_file(Path(outcome.image), task.image):
                raise InputError(
                    f"{table_path} holds '{scan_id}' from {outcome.image}, which {task.image} would replace. "
                    "Give --out another directory, or name both scans."
                )
        if record.tbpipe == self._version:
            self._outcomes = earlier
        else:
            self._check_no_rows_lost(table_path, f"measurements of tbpipe {record.tbpipe}", list(earlier.values()))
            self._outdated = earlier

    def _load_predictions(self) -> None:
        """Keep earlier predictions of this run's scans until they are replaced, if the same method made them."""
        table_path = self._directory.root / PREDICTIONS
        if not self._predictor:
            if table_path.is_file() and get_record_path(table_path).is_file():
                raise InputError(
                    f"{table_path.parent} holds predictions, whose CT reports would be replaced. "
                    "Run `tbpipe predict` again, which also measures, or give --out another directory."
                )
            return
        record = self._read_record(table_path)
        if not record:
            return
        earlier = [outcome for outcome in record.scans if outcome.probabilities]
        self._check_no_rows_lost(table_path, "predictions", earlier)
        is_same_predictor = (record.model, record.method) == (self._predictor.model_digest, self._predictor.method)
        for outcome in earlier:
            measured = self._outcomes.get(outcome.scan)
            if measured and is_same_predictor:
                self._outcomes[outcome.scan] = measured.model_copy(update={"probabilities": outcome.probabilities})
            else:
                self._outcomes.pop(outcome.scan, None)
                self._outdated[outcome.scan] = outcome

    def _read_record(self, table_path: Path) -> Record | None:
        if not table_path.is_file():
            return None
        record = Record.read_for_table(table_path)
        if not record:
            scan_ids = [row["scan"] for row in read_table(table_path, ["scan"]).rows]
            if lost_ids := [scan_id for scan_id in scan_ids if scan_id not in self._tasks]:
                raise InputError(
                    f"{table_path} holds other scans ({format_names(lost_ids, 3)}), which would be lost since "
                    f"{get_record_path(table_path).name} is missing. Give --out another directory, or name them too."
                )
        return record

    def _check_no_rows_lost(self, table_path: Path, description: str, outcomes: Sequence[Outcome]) -> None:
        images = {task.outcome.image for task in self._tasks.values()}
        if lost_ids := [outcome.scan for outcome in outcomes if outcome.image not in images]:
            raise InputError(
                f"{table_path} holds {description} for other scans ({format_names(lost_ids, 3)}), which would be lost. "
                "Give --out another directory, or name those scans too."
            )

    def _remove_outputs(self, scan_id: str, keep: Sequence[Path] = ()) -> None:
        root = self._directory.root
        paths = [root / get_report_name(scan_id), *(root / get_directory_name(scan_id)).glob("*.nii.gz")]
        self._directory.remove_files(path for path in paths if path not in keep and not self._is_mask(path))

    def _is_mask(self, path: Path) -> bool:
        """Check whether `path` is an input of this run. It is then neither replaced nor removed."""
        return path.resolve() in self._mask_paths


def _is_same_scan(first: Outcome, second: Outcome) -> bool:
    return first.image == second.image and first.series == second.series


def _is_other_file(earlier_path: Path, path: Path) -> bool:
    """Check whether two images differ. If `earlier_path` is gone, the scan has probably been moved to `path`."""
    return earlier_path.exists() and not (path.exists() and path.samefile(earlier_path))
