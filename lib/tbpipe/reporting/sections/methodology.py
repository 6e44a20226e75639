"""The section on how the scores were estimated, written for a paper's methods section."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import pandas as pd

from tbpipe.reporting.blocks import Block, Group, Listing, Section, Text
from tbpipe.reporting.comparison import Comparison
from tbpipe.reporting.evaluation import Evaluation
from tbpipe.reporting.tables import UNRELIABLE_MARKER, make_plain_table
from tbpipe.study.label_checks import MIN_RELIABLE_PATIENTS

PACKAGES = (
    "tbpipe",
    "snakemake",
    "torch",
    "timm",
    "scikit-learn",
    "onnxruntime",
    "numpy",
    "scipy",
    "nibabel",
    "SimpleITK",
)


def build_methodology_section(comparison: Comparison) -> Section:
    paragraphs = list(
        _describe_cross_validation(comparison, comparison.cv) if comparison.cv else _describe_external_validation()
    )
    paragraphs += comparison.study.caveats if comparison.study else ()
    paragraphs.append(_describe_intervals(comparison.evaluations[0]))
    paragraphs.append(_describe_calibration_and_net_benefit())
    if comparison.study and comparison.study.importances:
        paragraphs.append(_describe_importance())
    blocks: list[Block] = [Text(paragraph) for paragraph in paragraphs]
    if comparison.study:
        blocks.append(Group([Listing("config.yaml", comparison.study.config)], "The config, with every default"))
    versions = pd.DataFrame(list(_iterate_versions()), columns=["package", "version"])
    blocks.append(Group([make_plain_table("versions", "As installed when this page was made.", versions)], "Versions"))
    return Section("methods", "How the scores were estimated", blocks)


def _describe_cross_validation(comparison: Comparison, cv: Evaluation) -> Iterator[str]:
    yield (
        f"All methods were cross-validated on the same {cv.folds.max() + 1} folds, with each patient in one fold. "
        "Each training scan was predicted by models that saw no label of its fold. Hyper-parameters, calibration, "
        "second stages and the ensemble were learned from inner predictions for the other folds, made without that "
        "fold. The AUC compares positive and negative scans within a fold, pooled over all such pairs; ROC curves "
        "average the folds' curves in the same proportions. A multi-class target's AUC is the mean over its classes, "
        "each against the rest."
    )
    yield (
        "Each threshold maximises sensitivity plus specificity: for a fold, on the inner predictions for the other "
        "folds; for the saved model and the test set, on all out-of-fold predictions. The tables show the latter. "
        "The best method is the one with the highest cross-validated mean AUC over all targets. Being the highest of "
        "several, its score is a little optimistic."
    )
    if len(comparison.evaluations) > 1:
        yield (
            "The test scans were predicted by a fit on all training scans, and affected no model, threshold or "
            "selection."
        )
    else:
        yield "There are no labelled test scans, so all scores come from cross-validation."


def _describe_external_validation() -> Iterator[str]:
    yield (
        "The predictions were scored as given, at the thresholds stored with the model. No model or threshold was "
        "fitted to these labels. A multi-class target's AUC is the mean over its classes, each against the rest."
    )


def _describe_intervals(evaluation: Evaluation) -> str:
    return (
        f"The 95% intervals of AUC and kappa are percentiles of {evaluation.weights.shape[1] - 1:,} bootstrap "
        f"resamples of patients (seed {evaluation.seed}), the same for all methods, so differences are paired. "
        "Those of sensitivity, specificity, PPV, NPV and accuracy are Wilson's, widened for patients with several "
        "scans. All omit the variance of retraining, and none is corrected for multiple comparisons. With fewer "
        f"than {MIN_RELIABLE_PATIENTS} patients in a class they are too narrow, and are marked {UNRELIABLE_MARKER}. "
        "Where the classes separate perfectly the AUC's interval has no width, which is not certainty. Scans without "
        "a label for a target are excluded from its scores."
    )


def _describe_calibration_and_net_benefit() -> str:
    return (
        "The calibration slope is the coefficient of the predicted logit in an unpenalized logistic regression of the "
        "label. The calibration intercept (calibration-in-the-large) is that regression's intercept with the slope "
        "fixed at 1. Their intervals are Wald's, with the larger of the model-based standard error and the sandwich "
        "estimate clustered by patient. Net benefit at the threshold probability t is (TP \N{MINUS SIGN} FP "
        "\N{MULTIPLICATION SIGN} t / (1 \N{MINUS SIGN} t)) / n, with percentile intervals from the same bootstrap. "
        "All three pool the scans of a set, and hold only for populations with its prevalence."
    )


def _describe_importance() -> str:
    return (
        "Feature importance is the drop in AUC when a feature is permuted among the scans of one fold, which are "
        "predicted by a model that was selected and fitted without that fold. It is averaged over the permutations, "
        "and over the folds in the same proportions as the AUC. The columns of an embedding or of a very wide table "
        "are permuted together."
    )


def _iterate_versions() -> Iterator[tuple[str, str]]:
    yield "Python", platform.python_version()
    for package in PACKAGES:
        # A job's conda environment has no Snakemake.
        with suppress(PackageNotFoundError):
            yield package, version(package)
