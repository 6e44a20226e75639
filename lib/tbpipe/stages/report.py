"""Write the report, and its figures and tables."""

from pathlib import Path

from tbpipe.io.arrays import load_arrays, load_json
from tbpipe.methods.importance import FeatureImportance
from tbpipe.reporting.comparison import CohortScan, Comparison, Curve, Reconstructions, StudyRecord
from tbpipe.reporting.report import write_report
from tbpipe.settings import Settings
from tbpipe.stages.compute_time import collect_compute_times
from tbpipe.stages.job import Job
from tbpipe.stages.qc_metrics import load_scan_metrics
from tbpipe.stages.scoring import Scoring
from tbpipe.stages.storage import CURVE_SUFFIX, PREVIEW_SUFFIX, RECONSTRUCTIONS_FILE, SUMMARY_FILE, find_scan_files


class StudyDescription(Settings):
    cohort: list[CohortScan]
    keys: dict[str, str]
    """By the id of each scan that is not excluded."""
    groups: dict[str, dict[str, str]]
    config: str
    caveats: list[str]
    baseline: str
    control: str
    anonymous: bool
    autoencoder_titles: list[str]
    """The panel of each directory in the input `autoencoder_stages`."""
    embedding_titles: list[str]
    """The method of each directory in the input `embeddings`."""
    templates_digest: str


def run(
    scoring: Scoring,
    study: StudyDescription,
    predictions: list[Path],
    cv: list[Path],
    final: list[Path],
    test: list[Path],
    lungs: list[Path],
    autoencoder_stages: list[Path],
    embeddings: list[Path],
    importances: list[Path],
    output: list[Path],
    job: Job,
) -> None:
    methods = list(scoring.columns)
    keys = list(study.keys.values())
    directories = {method: [path for path in (*cv, *final, *test) if path.parent.name == method] for method in methods}
    curve_directories = [*zip(study.autoencoder_titles, autoencoder_stages, strict=True)]
    curve_directories += [(method, path) for method in methods for path in directories[method]]
    record = StudyRecord(
        cohort=study.cohort,
        metrics=dict(zip(study.keys, load_scan_metrics(lungs, keys), strict=True)),
        config=study.config,
        selections={path.parent.name: load_json(path / SUMMARY_FILE)["selection"] for path in final},
        curves=[
            Curve(title, path.name.removesuffix(CURVE_SUFFIX), load_json(path))
            for title, directory in curve_directories
            for path in sorted(directory.glob(f"*{CURVE_SUFFIX}"))
        ],
        reconstructions=[
            Reconstructions(method, **load_arrays(directory / RECONSTRUCTIONS_FILE))
            for method, directory in zip(study.embedding_titles, embeddings, strict=True)
        ],
        compute_times=collect_compute_times(job.records, directories),
        caveats=study.caveats,
        importances={path.parent.name: [FeatureImportance(**row) for row in load_json(path)] for path in importances},
    )
    previews = zip(study.keys, find_scan_files(lungs, keys, [PREVIEW_SUFFIX]), strict=True)
    comparison = Comparison(
        scoring.evaluate_methods(predictions, cv),
        synthetic=scoring.synthetic,
        anonymous=study.anonymous,
        baseline=study.baseline,
        control=study.control,
        groups=study.groups,
        images={} if study.anonymous else {scan: path.read_bytes() for scan, path in previews},
        study=record,
    )
    write_report(comparison, *output)
