"""The CT report's section on a model's predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tbpipe.inference.evidence import Evidence
from tbpipe.inference.manifest import Validation
from tbpipe.inference.prediction import Prediction
from tbpipe.reporting.patient_images import WIDTH_PX, SliceImage, SliceRenderer
from tbpipe.study.targets import Target, get_target_columns

MAX_FULL_SIZE_SLICES = 24
"""With more key slices than this, each is scaled down, so that the viewer still fits into the page size limit."""


@dataclass(frozen=True)
class Finding:
    """The prediction for one probability column."""

    column: str
    class_description: str
    probability: float
    validation: Validation
    is_positive: bool
    """Whether the column is predicted positive, or for a multi-class target is the most probable class."""
    decision: str
    side: str | None
    evidence: Evidence | None
    evidence_validation: Validation | None
    images: Sequence[SliceImage]


def describe_findings(prediction: Prediction) -> list[Finding]:
    slice_count = sum(len(evidence.slices) for evidence in prediction.evidence.values())
    width_px = round(WIDTH_PX * math.sqrt(MAX_FULL_SIZE_SLICES / max(slice_count, MAX_FULL_SIZE_SLICES)))
    renderer = SliceRenderer(prediction.scan, prediction.mask, width_px)
    return [
        finding
        for name, target in prediction.manifest.get_targets(prediction.method).items()
        for finding in _describe_target(prediction, name, target, renderer)
    ]


def _describe_target(prediction: Prediction, name: str, target: Target, renderer: SliceRenderer) -> list[Finding]:
    columns = get_target_columns(name, target)
    findings = []
    for column in columns:
        if not prediction.validation[column].learned:
            is_positive = False
            decision = "not learned"
        elif target.kind == "multiclass":
            is_positive = column == max(columns, key=prediction.probabilities.__getitem__)
            decision = "most probable" if is_positive else "less probable"
        else:
            is_positive = prediction.calls[column]
            decision = "above threshold" if is_positive else "below threshold"
        evidence = prediction.evidence.get(column)
        findings.append(
            Finding(
                column,
                _describe_classes(target),
                prediction.probabilities[column],
                prediction.validation[column],
                is_positive,
                decision,
                target.side,
                evidence,
                prediction.manifest.methods[evidence.method].validation[column] if evidence else None,
                [renderer.render_key_slice(key_slice, evidence, is_positive) for key_slice in evidence.slices]
                if evidence
                else [],
            )
        )
    return findings


def _describe_classes(target: Target) -> str:
    if target.kind == "ordinal":
        negative_grades = [grade for grade in target.classes if grade not in target.positive]
        return f"grade {', '.join(target.positive)} against {', '.join(negative_grades)}"
    return "" if target.kind == "multiclass" or target.classes == ("0", "1") else " against ".join(target.classes[::-1])
