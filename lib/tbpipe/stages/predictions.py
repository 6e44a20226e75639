"""Write a method's probabilities: out-of-fold for the training scans, and from the saved fit for the test scans."""

from pathlib import Path

from tbpipe.io.tables import write_table
from tbpipe.model_selection.nested import get_out_of_fold, number_folds
from tbpipe.stages.storage import load_predictions


def run(
    folds: dict[str, int], test_scans: list[str], columns: list[str], cv: Path, test: Path | None, output: Path
) -> None:
    rows = [{"scan": scan, "set": "train", "fold": fold} for scan, fold in folds.items()]
    rows += [{"scan": scan, "set": "test", "fold": None} for scan in test_scans]
    probabilities = [*get_out_of_fold(load_predictions(cv), number_folds(list(folds.values())))]
    probabilities += list(load_predictions(test)) if test else []
    pairs = zip(rows, probabilities, strict=True)
    write_table(output, [row | dict(zip(columns, values, strict=True)) for row, values in pairs])
