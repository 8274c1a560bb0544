"""The service's page, in Chromium."""

import csv
from contextlib import contextmanager

import cv2
import pytest
from browser import chromium, needs_chromium
from camera import camera
from helpers import ODD_NAMES, passing_frames
from servers import Service

pytestmark = needs_chromium
SCREENS = {
    "wide": {"viewport": {"width": 1280, "height": 800}},
    "narrow": {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True},
}
NAME = "=<img src=x onerror=alert(1)>"


@contextmanager
def page_of(service, screen, token=""):
    with chromium() as browser, browser.new_page(**SCREENS[screen]) as page:
        faults = []
        page.on("pageerror", faults.append), page.on("dialog", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.goto(service.url + token)
        yield page
        assert not faults and page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def on_screen(page, x, y):
    """Returns where those shares of the picture lie."""
    box = page.locator("#picture").bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def drag(page, start, end):
    page.mouse.move(*on_screen(page, *start)), page.mouse.down()
    page.mouse.move(*on_screen(page, *end), steps=4), page.mouse.up()


@pytest.mark.parametrize("screen", SCREENS)
def test_a_line_is_drawn_named_and_dragged_and_counts_after_a_reload(bundle_of, tmp_path, screen):
    from playwright.sync_api import expect

    frames = [cv2.resize(frame, (200, 120)) for frame in passing_frames(30)]
    command = [bundle_of("detector") / "serve.py", "--threads", 1]
    with (
        camera(frames + frames[::-1]) as address,
        Service(*command, address, state=tmp_path / "state") as service,
        page_of(service, screen) as page,
    ):
        tap = page.touchscreen.tap if screen == "narrow" else page.mouse.click
        page.get_by_text("Add a line").click()
        if screen == "narrow":
            tap(*on_screen(page, 0.3, 0.95)), tap(*on_screen(page, 0.5, 0.05))
        else:
            drag(page, (0.3, 0.95), (0.5, 0.05))
        page.get_by_label("Name").fill(NAME), page.keyboard.press("Enter")
        expect(page.locator("#drawn .caption")).to_have_text(NAME)
        with page.expect_response("**/api/shapes/1"):
            drag(page, (0.3, 0.95), (0.5, 0.95))
        page.get_by_text("Add a zone").click()
        for corner in [(0.7, 0.1), (0.95, 0.1), (0.95, 0.9), (0.7, 0.9)]:
            tap(*on_screen(page, *corner))
        page.get_by_text("Finish the zone").click()
        expect(page.locator(".shape")).to_have_count(2)

        page.reload()
        line, zone = service.get("api/live")["shapes"]
        assert (line["name"], line["points"], len(zone["points"])) == (NAME, [[100, 114], [100, 6]], 4)
        counted = page.locator(".shape .in").first.inner_text()
        expect(page.locator(".shape .in").first).not_to_have_text(counted, timeout=30_000)
        expect(page.locator("#answer")).to_contain_text(ODD_NAMES[2])
        expect(page.locator("#history")).to_contain_text(f"{NAME} in", timeout=30_000)
        page.get_by_label("Period").select_option("day")
        with page.expect_download() as download:
            page.get_by_text("Save as CSV").click()
        rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
        assert f"'{NAME}" in {row["name"] for row in rows} and all(len(row["day"]) == 10 for row in rows)

        page.get_by_text("Remove").last.click(), page.get_by_text("Really?").click()
        expect(page.locator(".shape")).to_have_count(1)
        assert list(service.get("api/counts")) == [NAME]
