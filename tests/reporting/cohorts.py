"""Simulated cohorts and predictions with known properties."""

import io

import numpy as np
from PIL import Image
from scipy.special import expit

from tbpipe.imaging.scan_metrics import ScanMetrics
from tbpipe.reporting.comparison import CohortScan, StudyRecord
from tbpipe.reporting.decisions import predict_labels_out_of_fold
from tbpipe.reporting.evaluation import CV, Evaluation, ScoredScans
from tbpipe.study.targets import Labels, Target, get_probability_columns, normalize_probabilities

BINARY = Target(column="finding")
ORDINAL = Target(column="grade", kind="ordinal", classes=("1", "2", "3", "4", "5"), positive=("1", "2", "3"))
MULTICLASS = Target(column="type", kind="multiclass", classes=("focal", "$x_$", "<i>miliary</i>"))


def make_random_labels(targets, scan_count, rng):
    columns = [rng.integers(len(target.classes), size=scan_count) for target in targets.values()]
    return Labels(targets, np.column_stack(columns))


def simulate_probabilities(labels, effect_size, rng):
    """Return probabilities by column, with an expected AUC of ``norm.cdf(effect_size / sqrt(2))``."""
    y_true = np.nan_to_num(labels.binary)
    logits = effect_size * (y_true - 0.5) + rng.normal(size=y_true.shape)
    probabilities = normalize_probabilities(expit(logits), labels.targets)
    return dict(zip(get_probability_columns(labels.targets), probabilities.T, strict=True))


def cross_validate(labels, probabilities_by_method, folds=None, scan_ids=None, resample_count=200):
    """Return a cross-validation `Evaluation`. Each method's probabilities also serve as its inner predictions."""
    folds = np.arange(len(labels)) % 3 if folds is None else folds
    scan_ids = scan_ids or [f"scan{index}" for index in range(len(labels))]
    predictions = {
        method: predict_labels_out_of_fold(
            {column: np.tile(values, (folds.max() + 1, 1)) for column, values in probabilities.items()}, labels, folds
        )
        for method, probabilities in probabilities_by_method.items()
    }
    return Evaluation(ScoredScans(CV, scan_ids, scan_ids, labels, folds), predictions, resample_count)


def simulate_site_cohort(scan_count, rng):
    """Return sites with prevalences of 70, 30 and 10%, the labels, and probabilities that depend only on the site."""
    sites = rng.integers(3, size=scan_count)
    prevalence = np.array([0.7, 0.3, 0.1])[sites]
    labels = Labels({"finding": BINARY}, (rng.random(scan_count) < prevalence).astype(np.int64)[:, None])
    return sites, labels, {"finding": (prevalence + rng.uniform(-0.05, 0.05, scan_count)).astype(np.float32)}


def make_study_record(evaluation, rng, **overrides):
    """Return a `StudyRecord` for `evaluation`, and a noise image per scan. The last scan has a collapsed lung."""
    scans = evaluation.scans
    cohort = [
        CohortScan(scan=scan_id, patient=scan_id, set="train", fold=fold, classes=classes)
        for scan_id, fold, classes in zip(scans.scans, scans.folds.tolist(), scans.labels.classes.tolist(), strict=True)
    ]
    volumes_ml = rng.normal(2000, 150, (len(cohort), 2))
    volumes_ml[-1, 1] = 40
    geometry = {"shape": (512, 512, 100), "spacing_mm": (0.7, 0.7, 2.5), "stored_axes": "LPS", "content": ""}
    scan_metrics = {
        scan_id: ScanMetrics(right_ml=right_ml, left_ml=left_ml, **geometry)
        for scan_id, (right_ml, left_ml) in zip(scans.scans, volumes_ml, strict=True)
    }
    buffer = io.BytesIO()
    Image.fromarray(rng.integers(90, 140, (128, 256, 3), dtype=np.uint8)).save(buffer, "JPEG", quality=85)
    study = StudyRecord(cohort=cohort, metrics=scan_metrics, config="seed: 0\n", **overrides)
    return study, dict.fromkeys(scans.scans, buffer.getvalue())
