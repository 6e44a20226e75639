"""Derive a study's plan from a sample of its training scans. It reads no label and no test scan."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import numpy as np
import yaml

from tbpipe.errors import InputError
from tbpipe.imaging.body import SAMPLE_MM, compute_body_mask
from tbpipe.imaging.reading import read_scan
from tbpipe.imaging.scan import AERATED_HU, Scan
from tbpipe.io.files import write_text
from tbpipe.io.geometry import compute_sampling_index
from tbpipe.methods.registry import DEFAULT_METHODS
from tbpipe.methods.resolution import create_method
from tbpipe.study.config import Config, PresetName
from tbpipe.study.plan import PLAN, Plan
from tbpipe.study.sample import Sample, compute_stable_hash
from tbpipe.study.sheet import get_reading_settings
from tbpipe.views.planning import CohortProperties

SAMPLE_SIZE = 9
MIN_AREA_FRACTION = 0.05
"""Of the largest aerated cross-section. A slice with less, such as one of the trachea, is above or below the lungs."""

HEADER = """\
# The sizes and windows that suit the training scans, within each preset's budget. Only what differs from the preset
# is listed, by kind of method. You can edit this file, and config.yaml overrides it. `tbpipe plan` writes it again.
"""


def write_plan(study_directory: Path, config: Config, samples: Sequence[Sample]) -> CohortProperties | None:
    """Write the plan, and return the properties behind it. If no training scan can be read, write nothing."""
    cohort = measure_cohort(study_directory, config, samples)
    if cohort:
        values = derive_plan(config, cohort).model_dump(mode="json")
        text = yaml.safe_dump(values, default_flow_style=None, sort_keys=False, width=120)
        write_text(study_directory / PLAN, HEADER + text)
    return cohort


def measure_cohort(study_directory: Path, config: Config, samples: Sequence[Sample]) -> CohortProperties | None:
    """Return the medians of the `SAMPLE_SIZE` readable training scans whose ids have the lowest hashes."""
    training = sorted((s for s in samples if s.set == "train"), key=lambda sample: compute_stable_hash(sample.scan))
    rows = list(islice(_measure_scans(study_directory, config, training[: 3 * SAMPLE_SIZE]), SAMPLE_SIZE))
    if not rows:
        return None
    pixel_mm, slice_mm, lung_height_mm, low_hu, high_hu = np.median(rows, axis=0).tolist()
    return CohortProperties(
        pixel_mm=float(f"{pixel_mm:.3g}"),
        slice_mm=float(f"{slice_mm:.3g}"),
        lung_height_mm=float(f"{lung_height_mm:.3g}"),
        range_hu=(round(low_hu), max(round(high_hu), round(low_hu) + 1)),
    )


def derive_plan(config: Config, cohort: CohortProperties) -> Plan:
    entries = {entry["kind"]: entry for entry in DEFAULT_METHODS.values()}
    presets: dict[PresetName, Any] = {}
    for preset in get_args(PresetName):
        defaults = Config(targets=config.targets, preset=preset)
        changes = {kind: create_method(kind, entry, defaults).plan_settings(cohort) for kind, entry in entries.items()}
        presets[preset] = {kind: settings for kind, settings in changes.items() if settings}
    return Plan(cohort=cohort.model_dump(mode="json"), presets=presets)


def _measure_scans(study_directory: Path, config: Config, samples: Sequence[Sample]) -> Iterator[list[float]]:
    for sample in samples:
        try:
            scan = read_scan(study_directory / sample.image, get_reading_settings(config, sample), sample.series)
        except InputError:
            continue  # `tbpipe check` and the workflow report it.
        spacing_mm = scan.spacing_mm
        range_hu = float(scan.hu.min()), float(scan.hu.max())
        yield [spacing_mm[:2].mean(), spacing_mm[2], _estimate_lung_height_mm(scan), *range_hu]


def _estimate_lung_height_mm(scan: Scan) -> float:
    """Measure the air inside the body, which takes milliseconds where a segmentation takes seconds."""
    strides = compute_sampling_index(scan.spacing_mm, SAMPLE_MM)
    hu = scan.hu[strides]
    areas = (compute_body_mask(hu) & (hu < AERATED_HU)).sum(axis=(0, 1))
    return float(np.sum(areas >= MIN_AREA_FRACTION * areas.max()) * strides[2].step * scan.spacing_mm[2])
