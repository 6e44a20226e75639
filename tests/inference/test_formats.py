"""Given the same lung mask, models of every format must give the numbers that they gave when they were written.

A failure here means that users' saved models would change their predictions. Undo the change, or make it a new format.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import tbpipe
from tbpipe.inference.compatibility import UNCHANGED_SINCE_FORMAT_1, compute_legacy_features
from tbpipe.inference.manifest import FORMAT
from tbpipe.methods.registry import KINDS

FIXTURES = Path(__file__).parents[1] / "fixtures"


def read_cases(format_number):
    """Yield each stored case with its scan and mask."""
    directory = FIXTURES / f"format-{format_number}"
    for case in json.loads((directory / "expected.json").read_text()):
        scan = tbpipe.read_scan(directory / case["image"])
        # Format 1 stored one case without a mask. format-1-masks holds the mask that its release segmented.
        mask_path = directory / case["mask"] if case["mask"] else FIXTURES / "format-1-masks" / case["image"]
        yield case, scan, tbpipe.read_mask(mask_path, scan)


@pytest.fixture(scope="module")
def format_1_model():
    return tbpipe.load_model(FIXTURES / "format-1/model")


@pytest.mark.parametrize("format_number", range(1, FORMAT + 1))
def test_a_stored_model_gives_its_stored_predictions(format_number):
    model = tbpipe.load_model(FIXTURES / f"format-{format_number}/model")
    assert model.manifest.format == format_number
    if format_number == FORMAT:
        assert {saved.kind for saved in model.manifest.methods.values()} == set(KINDS)
    for case, scan, mask in read_cases(format_number):
        for method in model.methods:
            prediction = model.predict(scan, mask, case["metadata"], method)
            assert prediction.probabilities == pytest.approx(case["probabilities"][method], abs=1e-3), method
        features = compute_legacy_features(model.manifest, scan, mask) or prediction.measurements
        assert list(features) == list(case["measurements"])
        assert features == pytest.approx(case["measurements"], rel=0.01, abs=0.05, nan_ok=True)


def test_a_format_1_model_reports_the_current_measurements(format_1_model):
    _, scan, mask = next(read_cases(1))
    prediction = format_1_model.predict(scan, mask, method="measurements")
    assert prediction.measurements == pytest.approx(tbpipe.measure_lungs(scan, mask), nan_ok=True)


def test_a_format_1_report_shows_only_the_training_ranges_that_still_apply(format_1_model):
    _, scan, mask = next(read_cases(1))
    html = tbpipe.ct_report(format_1_model.predict(scan, mask, method="measurements"), "scan")
    ranges = format_1_model.manifest.cohort.measurements
    assert f">{ranges['right_volume_ml']}<" in html
    assert f">{ranges['total_lesion_ml']}<" not in html


def test_columns_listed_as_unchanged_keep_their_format_1_values():
    for case, scan, mask in read_cases(1):
        measurements = tbpipe.measure_lungs(scan, mask)
        for column in UNCHANGED_SINCE_FORMAT_1:
            assert measurements[column] == pytest.approx(case["measurements"][column], rel=0.03, abs=5), column


def test_format_1_features_are_imported_only_when_a_classifier_needs_them():
    code = f"""
import sys, tbpipe
model = tbpipe.load_model({str(FIXTURES / "format-1/model")!r})
paths = {str(FIXTURES / "format-1/40.nii.gz")!r}, {str(FIXTURES / "format-1/40_mask.nii.gz")!r}
for method in ("metadata", "measurements"):
    model.predict(*paths, method=method).warnings
    print("tbpipe.inference.format_1_features" in sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert process.stdout.split() == ["False", "True"]
