"""Gather all that prediction needs in one directory, which can be copied to a colleague."""

import shutil
from pathlib import Path
from typing import Any

from tbpipe.inference.card import render_model_card
from tbpipe.inference.cohort import Cohort
from tbpipe.inference.directory import ModelDirectory
from tbpipe.inference.manifest import FORMAT, Manifest, Validation
from tbpipe.inputs import FeatureRow
from tbpipe.io.arrays import load_json
from tbpipe.io.files import create_directory_atomically, write_text
from tbpipe.io.tables import read_table
from tbpipe.settings import Settings
from tbpipe.stages.qc_metrics import load_scan_metrics
from tbpipe.stages.storage import FIT_DIRECTORY, SUMMARY_FILE, list_value_loaders
from tbpipe.study.config import CONFIG


class TrainingScans(Settings):
    keys: list[str]
    counts: dict[str, int]
    metadata: list[FeatureRow]


def run(
    description: dict[str, Any],
    methods: dict[str, dict[str, Any]],
    artifact_names: list[tuple[str, str]],
    training: TrainingScans,
    final: list[Path],
    artifacts: list[Path],
    lungs: list[Path],
    measurements: list[Path],
    leaderboard: Path,
    output: Path,
) -> None:
    """`description` and `methods` are parts of the manifest. `artifact_names` has the role and name of `artifacts`."""
    measured = [load() for load in list_value_loaders(measurements, training.keys)] if measurements else []
    metrics = load_scan_metrics(lungs, training.keys)
    validations = _read_validations(leaderboard)
    fits = dict(zip(methods, final, strict=True))
    summaries = {name: load_json(path / SUMMARY_FILE) for name, path in fits.items()}
    values = description | {
        "feature_tables": dict(item for summary in summaries.values() for item in summary["feature_tables"].items()),
        "format": FORMAT,
        "cohort": Cohort.describe(training.counts, metrics, measured, training.metadata, description["metadata"]),
        "methods": {name: method | {"validation": validations[name]} for name, method in methods.items()},
    }
    manifest = Manifest.parse(values, str(CONFIG))
    retained_data = {name: summary["retained_data"] for name, summary in summaries.items()}
    with create_directory_atomically(output) as root:
        directory = ModelDirectory(root)
        for name, path in fits.items():
            _copy_path(path / FIT_DIRECTORY, directory.get_fit_path(name))
        for (role, name), path in zip(artifact_names, artifacts, strict=True):
            _copy_path(path, directory.get_artifact_path(role, name))
        write_text(directory.manifest_path, manifest.model_dump_json(indent=1))
        write_text(directory.card_path, render_model_card(manifest, retained_data))
        directory.write_checksums()


def _read_validations(leaderboard: Path) -> dict[str, dict[str, Validation]]:
    """Return the scores by method and column, from cross-validation alone, so that test scans affect nothing."""
    validations: dict[str, dict[str, Validation]] = {}
    for row in read_table(leaderboard, ["method", "target", "set", *Validation.model_fields]).rows:
        if row["set"] == "cv" and row["threshold"]:
            values = {name: row[name] or None for name in Validation.model_fields}
            validations.setdefault(row["method"], {})[row["target"]] = Validation.model_validate(values)
    return validations


def _copy_path(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(
            source, destination, ignore=shutil.ignore_patterns(".snakemake_timestamp"), copy_function=shutil.copyfile
        )
    else:
        shutil.copyfile(source, destination)
