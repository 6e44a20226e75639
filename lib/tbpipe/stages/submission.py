"""Write a method's test predictions in the formats of ImageCLEF 2019."""

from pathlib import Path

from tbpipe.io.files import create_directory_atomically, write_text
from tbpipe.stages.storage import load_predictions
from tbpipe.study.imageclef import format_submissions


def run(scans: list[str], columns: list[str], test: Path, output: Path) -> None:
    probabilities = dict(zip(columns, load_predictions(test).T.tolist(), strict=True))
    with create_directory_atomically(output) as directory:
        for name, text in format_submissions(scans, probabilities).items():
            write_text(directory / name, text)
