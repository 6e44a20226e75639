"""The CT report without a model, and its slice viewer in a browser."""

import base64
import io
import re
import zlib

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import tbpipe
from tbpipe.datasets.phantom import Cavity, Chest, Lesion, Lung, render_chest
from tbpipe.reporting.patient import MAX_LESION_ROWS, format_measurement
from tbpipe.reporting.slice_stack import build_slice_stack
from tests.reporting.test_browser import CHROMIUM

CHEST = Chest(
    lesions=(Cavity("left", (0, 0, 50), (14, 14, 14), wall_mm=7), Lesion("right", (8, 0, 0), (25, 25, 30))),
    right=Lung(effusion_mm=25),
)


@pytest.fixture(scope="module")
def measured():
    return tbpipe.MeasuredScan(*render_chest(CHEST, spacing_mm=(2.5, 3, 4)))


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that opens a report offline. Any console message, script error or request fails the test."""
    path = tmp_path / "report.html"
    page_errors = []
    page = browser.new_page(offline=True, has_touch=True, viewport={"width": 1280, "height": 900})
    page.on("console", lambda message: page_errors.append(message.text))
    page.on("pageerror", lambda error: page_errors.append(str(error)))
    page.on(
        "request", lambda request: request.url.startswith((path.as_uri(), "data:")) or page_errors.append(request.url)
    )

    def open_page(measured):
        path.write_text(tbpipe.ct_report(measured, "</script><b>"), encoding="utf-8")
        page.goto(path.as_uri())
        page.locator("#viewport").scroll_into_view_if_needed()
        return page

    yield open_page
    page.close()
    assert page_errors == []


def read_slice_number(page):
    expect(page.locator("#viewport")).to_have_attribute("aria-busy", "false")
    return int(re.search(r"\d+", page.inner_text("#position"))[0])


def capture_viewport(page):
    read_slice_number(page)
    return np.asarray(Image.open(io.BytesIO(page.locator("#viewport").screenshot())).convert("RGB"), dtype=float)


def read_gray_level(page, measured, position_mm):
    """Read the screen at a point of the current slice, using only the left-right and front-back conventions."""
    box = build_slice_stack(measured.scan, measured.mask, measured.regions, 10**7).box
    index = np.linalg.solve(measured.scan.affine, [*position_mm, 1])
    column, row = (
        (extent.stop - 0.5 - index[axis]) / (extent.stop - extent.start) for axis, extent in enumerate(box[:2])
    )
    pixels = capture_viewport(page)
    return pixels[int(row * pixels.shape[0]), int(column * pixels.shape[1])].mean()


def test_wheel_keys_slider_and_touch_change_the_slice(open_report, measured):
    page = open_report(measured)
    initial_number = read_slice_number(page)
    initial_pixels = capture_viewport(page)
    page.hover("#viewport")
    scroll_position = page.evaluate("scrollY")
    page.mouse.wheel(0, 100)
    expect(page.locator("#position")).to_contain_text(f"Slice {initial_number + 1} ")
    assert page.evaluate("scrollY") == scroll_position
    page.locator("#viewport").press("PageUp")
    assert read_slice_number(page) == initial_number - 9
    assert np.abs(capture_viewport(page) - initial_pixels).mean() > 3
    page.locator("#slider").fill("5")
    page.locator("#slider").press("ArrowDown")
    page.locator("#viewport").press("ArrowDown")
    assert page.input_value("#slider") == "7"

    box = page.locator("#viewport").bounding_box()
    session = page.context.new_cdp_session(page)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for event, points in (("touchStart", [{"x": x, "y": y}]), ("touchMove", [{"x": x, "y": y + 52}]), ("touchEnd", [])):
        session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": points})
    expect(page.locator("#slider")).to_have_value("17")

    slice_numbers = measured.mask.shape[2] - np.flatnonzero(measured.mask.any(axis=(0, 1)))
    page.locator("#viewport").press("Home")
    assert read_slice_number(page) < slice_numbers.min()
    page.locator("#viewport").press("End")
    assert read_slice_number(page) >= slice_numbers.max()


def test_overlays_toggle_and_are_drawn_on_the_correct_side(open_report, measured):
    page = open_report(measured)
    assert page.locator("#viewport b").all_inner_texts() == ["R", "L"]
    for name, half_index in (("dense", 0), ("right", 0), ("left", 1)):
        before = capture_viewport(page)
        page.uncheck(f"#overlays [name={name}]")
        halves = np.array_split(np.abs(capture_viewport(page) - before), 2, axis=1)
        assert halves[half_index].sum() > 10 * halves[1 - half_index].sum(), name
    page.check("#overlays [name=left]")
    page.keyboard.press("o")
    assert np.ptp(capture_viewport(page), axis=2).max() == 0


def test_both_windows_show_the_documented_gray_levels(open_report, measured):
    page = open_report(measured)
    page.locator("#viewport").press("o")
    center_mm = CHEST.compute_lesion_center_mm(CHEST.lesions[1])
    assert read_gray_level(page, measured, center_mm) == pytest.approx(255 * (35 + 1200) / 1500, abs=4)
    page.check("[value=soft-tissue]")
    assert read_gray_level(page, measured, center_mm) == pytest.approx(255 * (35 + 160) / 400, abs=12)


def test_clicking_a_lesion_shows_its_slice_and_marks_it(open_report, measured):
    page = open_report(measured)
    assert page.locator("#lesions tbody tr").count() == len(measured.lesions)
    (cavity,) = (lesion for lesion in measured.lesions if lesion.type == "cavity")
    page.get_by_role("button", name="Cavity").click()
    assert read_slice_number(page) == measured.mask.shape[2] - cavity.voxel[2]
    page.locator("#viewport").press("o")
    marker_pixels = np.asarray(Image.open(io.BytesIO(page.locator("#marker").screenshot())).convert("L"))
    assert marker_pixels[len(marker_pixels) // 2, len(marker_pixels) // 2] == pytest.approx(255 * 200 / 1500, abs=6)
    page.locator("#viewport").press("ArrowUp")
    expect(page.locator("#marker")).to_be_hidden()


def test_flags_come_first_and_invalid_values_are_not_zero(open_report, measured):
    flagged = tbpipe.MeasuredScan(measured.scan, measured.mask * (measured.mask == 1), mask_supplied=True)
    page = open_report(flagged)
    assert page.inner_text("h1") == "CT report: </script><b>"
    first_block = page.locator("main > *").first.inner_text()
    assert all(text in first_block for text in flagged.qc_flags[0].model_dump().values())
    left_cells = page.locator("#measurements tbody tr > :last-child").all_inner_texts()
    assert left_cells == ["not measured"] * 9
    assert page.inner_text("#involved") == "not measured"
    assert "left not measured" in page.locator("#overlays label", has_text="Cavities").inner_text()
    for width in (390, 800):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_only_zero_is_shown_as_zero():
    assert [format_measurement(value) for value in (0, 0.002, 12.3, np.nan)] == ["0", "<0.01", "12", "not measured"]


def test_the_stack_covers_fluid_below_the_lung_and_keeps_a_lesion_in_one_thin_slice():
    shape = (40, 30, 900)
    scan = tbpipe.Scan(np.zeros(shape, np.float32), np.diag([8, 8, 0.5, 1]))
    mask = np.zeros(shape, np.uint8)
    fluid = np.zeros(shape, bool)
    nodule = np.zeros(shape, bool)
    mask[22:30, 10:20, 400:800] = 1
    fluid[22:30, 8:12, 150:400] = True
    nodule[25, 17, 601] = True
    stack = build_slice_stack(scan, mask, {"fluid": fluid, "nodular": nodule}, 10**6)
    assert stack.slice_ranges[-1][1] > 900 - 150
    frame_index, x, y = stack.locate_voxel((25, 17, 601))
    assert stack.slice_ranges[frame_index][0] <= 900 - 601 <= stack.slice_ranges[frame_index][1]
    labels = np.frombuffer(zlib.decompress(base64.b64decode(stack.labels[frame_index])), np.uint8).reshape(
        stack.label_shape
    )
    assert np.argwhere(labels == 0b1001).tolist() == [[int(y * labels.shape[0]), int(x * labels.shape[1])]]


def test_a_noisy_scan_of_1200_slices_with_speckled_findings_stays_under_5_mb(measured):
    rng = np.random.default_rng(0)
    shape = (512, 384, 1200)
    # Broadcast slices keep the test small, and averaging them does not reduce their noise.
    hu = np.broadcast_to(rng.uniform(-1024, 400, (384, 512)).astype(np.float32).T[..., None], shape)
    mask = np.broadcast_to(rng.integers(0, 3, (384, 512), np.uint8).T[..., None], shape)
    noisy = tbpipe.MeasuredScan(tbpipe.Scan(hu, np.diag([0.7, 0.7, 0.3, 1])), mask)
    noisy.examination = measured.examination
    noisy.lesions = measured.lesions[:1] * 5000
    noisy.regions = {"dense": np.broadcast_to(hu[:, :, :1] > 0, shape)}
    html = tbpipe.ct_report(noisy, "noisy")
    assert len(html.encode()) < 5_000_000
    assert f"The {MAX_LESION_ROWS} largest of 5000" in html
