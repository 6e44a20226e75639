"""Edit an existing sample sheet in place. Each function changes only the cells that it is responsible for."""

from collections.abc import Mapping
from pathlib import Path

from tbpipe.io.tables import raise_errors, update_table
from tbpipe.study.config import Config
from tbpipe.study.folds import assign_folds
from tbpipe.study.sheet import load_sheet


def reassign_folds(study_directory: Path, config: Config, seed: int, by_site: bool = False) -> int:
    """Reassign the folds in the sample sheet, and return the number of scans whose fold changed."""
    sheet = load_sheet(study_directory, config)
    raise_errors(sheet.errors)
    train_samples = [sample for sample in sheet.samples if sample.set == "train"]
    folds = assign_folds(train_samples, config.targets, config.fold_count, seed, by_site)
    # Clear the fold of other rows: if included again, a stale fold would split a patient across folds.
    changes = {row.number: {"fold": str(folds.get(row["scan"], ""))} for row in sheet.table.rows}
    update_table(sheet.table, changes)
    return sum(sample.fold != folds[sample.scan] for sample in train_samples)


def exclude_scans(study_directory: Path, config: Config, reasons: Mapping[str, str]) -> None:
    """Mark scans as excluded. `reasons`, keyed by scan id, are appended to the existing `reason` cells."""
    table = load_sheet(study_directory, config).table
    changes = {
        row.number: {"set": "exclude", "reason": "; ".join(filter(None, (row["reason"], reasons[row["scan"]])))}
        for row in table.rows
        if row["scan"] in reasons
    }
    update_table(table, changes)
