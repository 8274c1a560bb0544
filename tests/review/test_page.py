"""The review's page, in Chromium."""

import signal

import numpy as np
import pytest
from browser import needs_chromium
from helpers import ODD_NAMES
from reviews import labels_in, page_of, press, scene_answers, serve_review, write_drafts

from pipeline import read_dataset

pytestmark = needs_chromium
expect = pytest.importorskip("playwright.sync_api").expect


def drag(page, start, end):
    """The points are in the photo's pixels."""
    box = page.locator("#stage").bounding_box()
    page.mouse.move(*(np.multiply(start, box["width"] / 100) + [box["x"], box["y"]])), page.mouse.down()
    page.mouse.move(*(np.multiply(end, box["width"] / 100) + [box["x"], box["y"]]), steps=4), page.mouse.up()


def test_keys_alone_decide_and_a_reload_a_second_tab_and_a_kill_lose_nothing(tmp_path):
    drafts = write_drafts(tmp_path / "run", scene_answers(6, ODD_NAMES), classes=ODD_NAMES)
    wanted = labels_in(drafts / "coco")
    with serve_review(drafts) as service, page_of(service) as page:
        expect(page.locator(".card")).to_have_text([f"{ODD_NAMES[0]} {score}" for score in (0.85, 0.87, 0.88, "0.90")])
        other = page.context.new_page()
        other.goto(service.url), other.wait_for_selector(".card img")
        press(page, "Space", "Shift+ArrowRight", "r", *"dad", "Enter", "d", "d")  # with no wait between the keys
        expect(page.locator(".card")).to_have_count(0)
        page.reload(), page.wait_for_selector("#groups button")
        press(page, "z")
        expect(page.locator(".card")).to_have_count(1)
        press(other, "Control+a", "2")
        expect(other.locator("#message")).to_contain_text("4 had been decided in another tab")
        press(other, "2")
        expect(other.locator("#message")).to_have_text("Saved.")
        service.stop(signal.SIGKILL)
        press(page, "a")
        expect(page.locator("#message")).to_contain_text("nothing more is saved")
    wanted["p5"][0][1] = wanted["p3"][0][0] = "dad"
    wanted["p2"], wanted["p0"][0][0] = (wanted["p2"][0][:1], wanted["p2"][1][:1]), ODD_NAMES[1]
    assert labels_in(drafts / "reviewed") == wanted


def test_boxes_are_moved_resized_added_and_deleted_in_the_whole_photo(tmp_path):
    answer = {"labels": ["blue", "red"], "boxes": [[10, 10, 40, 40], [60, 10, 90, 50]], "scores": [0.5, 0.6]}
    drafts = write_drafts(tmp_path / "run", [answer] * 3)
    with serve_review(drafts) as service, page_of(service) as page:
        page.locator(".card").first.dblclick()
        for start, end, count in (([25, 25], [30, 20], 1), ([45, 35], [55, 45], 1), ([65, 20], [80, 30], 2)):
            expect(page.locator(".handle")).to_have_count(4)
            with page.expect_response("**/api/photos/0?"):
                drag(page, start, end)
            expect(page.locator("#about .row", has_text="✓")).to_have_count(count)
        expect(page.locator("#about .row").last).to_have_attribute("aria-pressed", "true")
        press(page, "3", "ArrowDown", "Shift+ArrowRight", "s", "s", "s", "d", "Enter")
        expect(page.locator("#about")).to_contain_text("p1.png")
        press(page, "x", "Enter")
        expect(page.locator("#passed")).to_have_text("2 of 3 photos are passed.")
        expect(page.locator("#photo")).to_be_hidden()
        assert service.stop() == 0 and "passed 2 of 3 photos" in service.output
    labels = labels_in(drafts / "reviewed")
    assert labels.keys() == {"p0", "p2"} and labels["p0"][0] == ["blue", "green"]
    np.testing.assert_allclose(labels["p0"][1], [[15, 5, 55, 45], [65, 21, 81, 31]], atol=0.3)


@pytest.mark.parametrize(
    ("task", "keys", "wanted"),
    [
        ("classes", ["r", *"green", "Enter", "1"], [["green"], ["blue"]]),
        ("tags", ["1", "r", *"green", "Enter", "Enter"], [["red", "green"]]),
    ],
)
def test_classes_and_tags_are_corrected_with_a_key(tmp_path, task, keys, wanted):
    answers = [{"labels": ["blue", "red"], "scores": [0.9, 0.6]}] * 3
    drafts = write_drafts(tmp_path / "run", answers, task, "labelme")
    with serve_review(drafts) as service, page_of(service) as page:
        press(page, "Enter", *keys)
        expect(page.locator("#passed")).to_contain_text(f"{len(wanted)} of 3")
    assert [photo.labels for photo in read_dataset(drafts / "reviewed")][: len(wanted)] == wanted


def test_only_the_cards_in_sight_are_in_the_page_also_on_a_phone(tmp_path):
    boxes = [[x, y, x + 8, y + 8] for x in range(0, 100, 10) for y in range(0, 50, 5)]
    drafts = write_drafts(tmp_path / "run", [{"labels": ["red"] * 100, "boxes": boxes, "scores": [0.5] * 100}] * 100)
    phone = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
    with serve_review(drafts) as service, page_of(service, **phone) as page:
        for key, last in (("PageDown", "0.5"), ("End", "99.99")):
            press(page, key)
            expect(page.locator(f'.card[data-id="{last}"] img')).to_be_visible()
            assert page.locator(".card").count() < 30
        page.locator('.card[data-id="99.99"]').tap(), page.get_by_role("button", name="Delete 1").tap()
        expect(page.locator("#groups .count").first).to_have_text("9999")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        for headers in ({"Host": "evil.example"}, {"Origin": "https://evil.example"}):
            assert service.request("api/undo", {"tab": ""}, **headers)[0] == 403
