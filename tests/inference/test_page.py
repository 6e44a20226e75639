"""The CT report in a browser."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import tbpipe
from tbpipe.datasets.phantom import Chest, Lesion, render_chest
from tests.reporting.test_browser import CHROMIUM

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")

FORMAT_1_MODEL = Path(__file__).parents[1] / "fixtures/format-1/model"
SCAN_ID = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def scan_and_mask():
    return render_chest(Chest(lesions=(Lesion("right", (8, 0, 10), (25, 25, 90)),)))


@pytest.fixture(scope="module")
def open_page():
    """Yield a function that opens a file and returns the page and a list of its console messages and requests."""

    def open_file(path):
        page = browser.new_page(offline=True)
        url = path.as_uri()
        page_errors = []
        page.on("console", lambda message: page_errors.append(message.text))
        page.on(
            "request",
            lambda request: request.url == url or request.url.startswith("data:") or page_errors.append(request.url),
        )
        page.goto(url)
        return page, page_errors

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield open_file


@pytest.fixture
def open_report(open_page, tmp_path):
    def open_prediction(prediction):
        (tmp_path / "page.html").write_text(tbpipe.ct_report(prediction, SCAN_ID), encoding="utf-8")
        return open_page(tmp_path / "page.html")

    return open_prediction


def capture_pixels(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"), dtype=float)


def test_page_loads_offline_and_shows_the_predicted_values(model, scan_and_mask, open_report):
    prediction = model.predict(*scan_and_mask)
    page, page_errors = open_report(prediction)
    assert len(page.locator("img").evaluate_all("images => Promise.all(images.map(image => image.decode()))")) >= 16
    assert page_errors == []
    assert page.inner_text("h1") == f"CT report: {SCAN_ID}"
    assert "research use only" in page.inner_text("header")
    assert page.locator(".warning").all_inner_texts() == prediction.warnings
    rows = page.locator("#findings tbody tr").all()
    for row, (column, probability) in zip(rows, prediction.probabilities.items(), strict=True):
        validation = model.manifest.methods["ensemble"].validation[column]
        assert row.locator("a").inner_text() == column
        assert float(row.locator(".probability").inner_text().lstrip("<>")) == pytest.approx(probability, abs=0.011)
        assert row.locator(".auc").inner_text().startswith(f"{validation.auc:.2f} (")
        assert ("above" in row.locator(".decision").inner_text()) == (probability >= validation.threshold)
        source = prediction.evidence[column].method
        assert source in ("attention", "extent")
        assert f"Map from {source}" in page.inner_text(row.locator("a").get_attribute("href"))
    volumes = page.locator("#measurements tr", has_text="Volume").locator(".number").all_inner_texts()
    assert volumes == [f"{prediction.measurements[f'{side}_volume_ml']:.0f}" for side in ("right", "left")]
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    for width in range(800, 1500, 50):
        page.set_viewport_size({"width": width, "height": 800})
        assert not any(
            page.locator(".table").evaluate_all("tables => tables.map(table => table.scrollWidth > table.clientWidth)")
        ), width


def test_right_lung_and_its_heat_map_are_on_the_side_labeled_r(model, scan_and_mask, open_report):
    page, _ = open_report(model.predict(*scan_and_mask, method="attention"))
    slice_element = page.locator("article", has_text="right_affected").locator(".slice").first
    edge_labels = sorted((label.bounding_box()["x"], label.inner_text()) for label in slice_element.locator("b").all())
    assert [text for _, text in edge_labels] == ["R", "L"]
    heatmap_pixels = capture_pixels(slice_element)
    page.uncheck("#heat")
    r_half, l_half = np.array_split(np.abs(heatmap_pixels - capture_pixels(slice_element)), 2, axis=1)
    assert r_half.sum() > 20 * l_half.sum()
    # The lesion is in the right lung.
    r_half, l_half = np.array_split(capture_pixels(page.locator("#scan .slice")), 2, axis=1)
    assert r_half.mean() > l_half.mean() + 10


def test_measured_lesion_is_outlined_on_its_side(model, scan_and_mask, open_report):
    page, _ = open_report(model.predict(*scan_and_mask, method="measurements"))
    red, green, _ = capture_pixels(page.locator("#regions figure", has_text="Dense opacity").locator(".slice")).T
    columns = np.flatnonzero((green - red > 80).any(axis=1))
    assert 0 < columns.min() < columns.max() < len(red) / 2


def test_page_states_when_a_heat_map_is_unavailable(model, scan_and_mask, open_report):
    text = open_report(model.predict(*scan_and_mask, method="semantic"))[0].inner_text("#slices")
    assert "Slices from resnet50" in text
    assert "no heat map" in text
    page, _ = open_report(model.predict(*scan_and_mask, method="metadata"))
    assert "There is no map for severity, left_affected" in page.content()


def test_multiclass_target_has_one_predicted_class(scan_and_mask, open_report):
    prediction = tbpipe.load_model(FORMAT_1_MODEL).predict(*scan_and_mask, method="similar")
    page, _ = open_report(prediction)
    class_columns = [column for column in prediction.probabilities if column.startswith("extras:")]
    expected_column = max(class_columns, key=prediction.probabilities.get)
    assert page.locator("#findings tr", has_text="most probable").locator("a").all_inner_texts() == [expected_column]
    assert page.locator("article figcaption").first.inner_text().startswith("Coronal slice")


@pytest.mark.skipif("TBPIPE_REAL_CT" not in os.environ, reason="TBPIPE_REAL_CT is not set")
def test_real_dicom_series_gets_a_report_with_an_outlier_warning(model, open_page, tmp_path):
    series = Path(os.environ["TBPIPE_REAL_CT"], "dicom/Lung_Dx-A0002_B70f")
    (outcome,) = tbpipe.predict_scans(model, series, tmp_path).scans
    assert outcome.report == "Lung_Dx-A0002_B70f.html"
    page, page_errors = open_page(tmp_path / outcome.report)
    assert "slice spacing is 8 mm" in page.inner_text("main")
    assert page_errors == []
