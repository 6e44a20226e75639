"""The CT report: one scan's QC flags, measurements, slices and any predictions, on a self-contained page."""

import base64
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.scan import SIDES
from tbpipe.inference.cohort import Range, format_number
from tbpipe.inference.measured_scan import MeasuredScan
from tbpipe.reporting.formatting import UNRELIABLE
from tbpipe.reporting.pages import render_page
from tbpipe.reporting.patient_images import SliceRenderer
from tbpipe.reporting.slice_stack import SliceStack, build_slice_stack

TRAINED_ON_SYNTHETIC = "SYNTHETIC MODEL: it was trained on simulated findings, so it says nothing about patients."
NOT_MEASURED = "not measured"
MAX_PAGE_BYTES = 4_700_000
"""For the images and the text. The viewer's markup and the lesion table add under 200 kB."""
MAX_LESION_ROWS = 200
PER_LUNG_TITLES = {
    "volume_ml": "Volume, ml",
    "median_hu": "Median density, HU",
    "lesion_ml": "All lesions, ml",
    "dense_ml": "Dense opacity, ml",
    "ground_glass_ml": "Ground glass, ml",
    "nodular_ml": "Nodules, ml",
    "cavity_ml": "Cavities, ml",
    "calcified_ml": "Calcified, ml",
    "fluid_ml": "Pleural fluid, ml",
}
"""The measurements that are shown first. The page lists all of them further down."""
LUNG_COLORS = {"right": "#57b5e8", "left": "#e69e00"}
FINDING_COLORS = {
    "ground_glass": "#f0e442",
    "dense": "#ff4d3d",
    "nodular": "#ff6bf0",
    "cavity": "#19e68c",
    "calcified": "#9d6bff",
    "fluid": "#2e6bff",
}


@dataclass(frozen=True)
class MeasurementCell:
    text: str
    reference_range: Range | None
    is_outlier: bool


@dataclass(frozen=True)
class Overlay:
    """An entry of the viewer's legend."""

    name: str
    title: str
    color: str
    bit: int | None
    """Its bit in `SliceStack.labels`. None if there is nothing to draw."""
    status: str = ""


def ct_report(prediction: MeasuredScan, name: str, remarks: Sequence[str] = ()) -> str:
    """Render one scan's CT report.

    Parameters
    ----------
    prediction : Prediction or MeasuredScan
        The result of `Model.predict`, or a `MeasuredScan` for a report without a model.
    name : str
        The scan's id.
    remarks : sequence of str
        Shown after the prediction's own warnings.

    Returns
    -------
    str
        A self-contained HTML page of under 5 MB.
    """
    measured = prediction
    regions = {finding: region for finding, region in measured.regions.items() if region.any()}
    context = _build_measurement_context(measured, regions, _build_model_context(measured))
    context |= {"title": f"CT report: {name}", "warnings": [*measured.warnings, *remarks]}
    used_bytes = len(render_page("patient.html", viewer=None, **context).encode())
    # Without a valid total volume the mask may miss a lung, so the viewer must not be cropped to it.
    crop = not math.isnan(measured.measurements["total_volume_ml"])
    stack = build_slice_stack(measured.scan, measured.mask, regions, MAX_PAGE_BYTES - used_bytes, crop)
    return render_page("patient.html", viewer=_build_viewer_context(measured, stack, list(regions)), **context)


def format_measurement(value: float) -> str:
    """Format a value so that 0 stands only for 0."""
    if math.isnan(value):
        return NOT_MEASURED
    return "<0.01" if 0 < value < 0.005 else format_number(value)


def format_probability(probability: float) -> str:
    """Format a probability so that rounding does not claim certainty."""
    return ">0.99" if probability >= 0.995 else "<0.01" if probability < 0.005 else f"{probability:.2f}"


def _build_model_context(measured: MeasuredScan) -> dict[str, Any]:
    """Return the template context that depends on a model."""
    if type(measured) is not MeasuredScan:
        # Imported here, since they load onnxruntime and pandas, which `tbpipe measure` does not need.
        from tbpipe.inference.compatibility import get_reference_ranges
        from tbpipe.inference.prediction import Prediction
        from tbpipe.reporting.patient_predictions import describe_findings

        if isinstance(measured, Prediction):
            return {
                "prediction": measured,
                "synthetic": measured.manifest.synthetic,
                "findings": describe_findings(measured),
                "reference_ranges": get_reference_ranges(measured.manifest),
            }
    return {"prediction": None, "synthetic": False, "reference_ranges": {}}


def _build_measurement_context(
    measured: MeasuredScan, regions: Mapping[str, NDArray[np.bool_]], model_context: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the template context, except that of the viewer."""
    renderer = SliceRenderer(measured.scan, measured.mask)
    ranges = model_context["reference_ranges"]
    cells = {
        column: MeasurementCell(
            format_measurement(value), ranges.get(column), column in ranges and ranges[column].is_outlier(value, 1)
        )
        for column, value in measured.measurements.items()
    }
    return {
        **model_context,
        "measured": measured,
        "cells": cells,
        "per_lung": {title: [cells[f"{side}_{key}"] for side in SIDES] for key, title in PER_LUNG_TITLES.items()},
        "regions": {_get_finding_title(finding): renderer.render_region(region) for finding, region in regions.items()},
        "overview": renderer.render_overview(),
        "spacing_mm": measured.scan.spacing_mm.tolist(),
        "format_measurement": format_measurement,
        "format_probability": format_probability,
        "NOT_MEASURED": NOT_MEASURED,
        "UNRELIABLE": UNRELIABLE,
        "SYNTHETIC": TRAINED_ON_SYNTHETIC,
    }


def _build_viewer_context(measured: MeasuredScan, stack: SliceStack, shown_findings: Sequence[str]) -> dict[str, Any]:
    overlays = [
        Overlay(side, f"{side.capitalize()} lung", color, bit) for bit, (side, color) in enumerate(LUNG_COLORS.items())
    ]
    for finding, color in FINDING_COLORS.items():
        bit = len(SIDES) + shown_findings.index(finding) if finding in shown_findings else None
        status = _describe_status(measured, finding, is_shown=bit is not None)
        overlays.append(Overlay(finding, _get_finding_title(finding), color, bit, status))
    script = files("tbpipe.reporting").joinpath("templates/patient_viewer.js").read_text(encoding="utf-8")
    return {
        "stack": stack,
        "overlays": overlays,
        "lesions": sorted(measured.lesions, key=lambda lesion: -lesion.volume_ml)[:MAX_LESION_ROWS],
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


def _describe_status(measured: MeasuredScan, finding: str, is_shown: bool) -> str:
    """State where `finding` was not measured, so that an empty overlay is not mistaken for a healthy lung."""
    invalid_sides = [side for side in SIDES if math.isnan(measured.measurements[f"{side}_{finding}_ml"])]
    if not math.isnan(total_ml := measured.measurements[f"total_{finding}_ml"]):
        return f"{format_measurement(total_ml)} ml" if is_shown else "none found"
    return f"{invalid_sides[0]} {NOT_MEASURED}" if len(invalid_sides) == 1 else NOT_MEASURED


def _get_finding_title(finding: str) -> str:
    return PER_LUNG_TITLES[f"{finding}_ml"].removesuffix(", ml")
