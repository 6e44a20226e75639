import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from tbpipe.reporting.comparison import Comparison, Curve
from tbpipe.reporting.leaderboard import leaderboard
from tbpipe.reporting.report import write_report
from tests.reporting.cohorts import (
    BINARY,
    MULTICLASS,
    ORDINAL,
    cross_validate,
    make_random_labels,
    make_study_record,
    simulate_probabilities,
)

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")

MARKUP = "<b>x</b>"


@pytest.fixture(scope="module")
def comparison():
    rng = np.random.default_rng(0)
    labels = make_random_labels({"grade": ORDINAL, "a": BINARY, "b": BINARY, "type": MULTICLASS}, 90, rng)
    scan_ids = [*(f"scan{index}" for index in range(89)), MARKUP]
    cv = cross_validate(
        labels,
        {"metadata": simulate_probabilities(labels, 0.5, rng), "_net": simulate_probabilities(labels, 2, rng)},
        scan_ids=scan_ids,
    )
    study, images = make_study_record(cv, rng, curves=[Curve("_net", "final", [{"epoch": 1, "loss": 0.6}])])
    groups = {
        column: {scan_id: (MARKUP, "=1+1")[index % 2] for index, scan_id in enumerate(scan_ids)}
        for column in ("site", "../ward")
    }
    return Comparison([cv], synthetic=True, groups=groups, images=images, study=study)


@pytest.fixture(scope="module")
def report_directory(comparison, tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    write_report(comparison, directory / "report.html", directory / "report")
    return directory / "report"


@pytest.fixture(scope="module")
def page_errors():
    return []


@pytest.fixture(scope="module")
def page(report_directory, page_errors):
    url = report_directory.with_suffix(".html").as_uri()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        page.on("console", lambda message: page_errors.append(message.text))
        page.on("pageerror", lambda error: page_errors.append(error))
        page.on(
            "request",
            lambda request: request.url == url or request.url.startswith("data:") or page_errors.append(request.url),
        )
        page.goto(url)
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        yield page


def read_table_cells(page, name):
    """Return the text of each cell of the table `name`, including its interval, by row and column heading."""
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    header, *rows = page.locator(f"#{name} tr:not(.spans)").evaluate_all(script)
    return {(row[0], heading): text for row in rows for heading, text in zip(header[1:], row[1:], strict=True)}


def format_expected_cell(row, name):
    return f"{row[name]:.3f}\n{row[f'{name}_low']:.2f}–{row[f'{name}_high']:.2f}"


def test_page_loads_without_errors_or_requests(page, page_errors):
    script = "images => Promise.all(images.map(image => (image.loading = 'eager', image.decode())))"
    assert len(page.locator("img").evaluate_all(script)) > 90
    assert page_errors == []
    assert "research use only" in page.inner_text("header")


def test_page_values_match_the_leaderboard_and_the_csv_files(page, report_directory, comparison):
    scores = leaderboard(comparison.evaluations, synthetic=True)
    auc_cells = read_table_cells(page, "auc-cv")
    assert len(auc_cells) == 2 * 7
    for table in (scores, pd.read_csv(report_directory / "auc-cv.csv")):
        rows = table.set_index(["method", "target"])
        assert auc_cells == {key: format_expected_cell(rows.loc[key], "auc") for key in auc_cells}
    rates = read_table_cells(page, "rates-a")
    for table in (scores[scores.target == "a"], pd.read_csv(report_directory / "rates-a.csv")):
        for row in table.to_dict("records"):
            for heading in ("sensitivity", "specificity", "PPV", "NPV"):
                assert rates[row["method"], heading] == format_expected_cell(row, heading.lower())


def test_user_supplied_text_is_escaped(page, report_directory):
    assert page.locator("#scans strong").first.inner_text() == MARKUP
    assert page.locator("b, i").count() == 0
    assert "'=1+1" in (report_directory / "by-site-groups-cv.csv").read_text()
    assert any("type:$x_$" in file.read_text() for file in report_directory.glob("curves-*.svg"))


def test_every_figure_and_table_is_a_file_that_is_marked_synthetic(page, report_directory):
    names = page.locator("figure[id]").evaluate_all("figures => figures.map(figure => figure.id)")
    assert sorted(names) == sorted({file.stem for file in report_directory.iterdir()} - {"config"})
    assert all(
        "SYNTHETIC" in svg.read_text() and svg.with_suffix(".pdf").exists() for svg in report_directory.glob("*.svg")
    )
    assert all(pd.read_csv(table).synthetic.all() for table in report_directory.glob("*.csv"))
    assert page.locator(".synthetic").is_visible()


def test_content_fits_the_printed_page_width(page):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})
    width = page.evaluate("document.documentElement.scrollWidth")
    page.emulate_media(media="screen")
    assert width <= 703
