"""The web bundle's page, and its infer.mjs, in a real browser."""

import base64
import json
import re

import cv2
import numpy as np
import pytest
from browser import chromium, needs_chromium, opened_in
from helpers import assert_same_answers, quick_or_matrix, scenes, write
from photo_files import RGB, claiming_size, exif, photo_files, saved, wide_profile

from pipeline import load
from pipeline.exporting.targets.web.joining import SOURCES
from pipeline.runtime.image import read_image

pytestmark = needs_chromium
PHOTO = cv2.resize(next(scenes(1, seed=9))[0], (334, 200))
FRAME = cv2.resize(PHOTO, (640, 480))
FILES = photo_files()
SHOWN = ["detector", "outliner", "binary", "poser", "segmenter", "tiled", "tagger", "tiled_turner", "inspector"]
PHONE = {"width": 375, "height": 553}
HELPERS = """async () => {
    window.blobOf = (text) => new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt())]);
    window.imageOf = (src) => Object.assign(new Image(16), { src });
    window.listed = ({ data, width, height }) => [data.join(), height, width];
}"""
SPY = """() => {
    window.captions = [];
    const { fillRect } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillRect = function (x, y, width, height) {
        captions.push({ patch: [x, y, x + width, y + height], colour: this.fillStyle, font: this.font });
        fillRect.call(this, x, y, width, height);
    };
}"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its camera shows FRAME."""
    planes = cv2.cvtColor(FRAME, cv2.COLOR_RGB2YUV_I420).tobytes()
    clip = tmp_path_factory.mktemp("camera") / "clip.y4m"
    write(clip, b"YUV4MPEG2 W640 H480 F10:1 Ip A1:1 C420jpeg\nFRAME\n" + planes)
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with chromium(*flags, f"--use-file-for-fake-video-capture={clip}") as browser:
        yield browser


@pytest.fixture(scope="module")
def modules(browser):
    """An empty page beside the sources, which need no model."""
    with opened_in(
        browser, SOURCES, "blank", {"**/blank": lambda route: route.fulfill(content_type="text/html")}
    ) as page:
        page.evaluate(HELPERS)
        yield page


@pytest.fixture(scope="module")
def bundle(bundle_of):
    return bundle_of("detector", "fp32", "web")


@pytest.fixture(scope="module")
def page(browser, bundle):
    """The detector's page, on a small phone."""
    with opened_in(browser, bundle, viewport=PHONE, device_scale_factor=2) as page:
        page.evaluate(HELPERS)
        yield page


def encoded(content):
    return base64.b64encode(content).decode()


def as_rgb(listed):
    levels, height, width = listed
    return np.array(levels.split(","), np.uint8).reshape(height, width, 4)[..., :3]


def choose(page, name, content):
    page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": content})


def shown_answer(page):
    page.wait_for_function("document.getElementById('json').textContent || document.querySelector('.failed')")
    return json.loads(page.locator("#json").text_content() or pytest.fail(page.inner_text("#status")))


def shown_failure(page):
    """The message, which must be in view, with nothing left of an earlier answer."""
    box = page.wait_for_selector("#status.failed").bounding_box()
    assert box["y"] >= 0 and box["y"] + box["height"] <= PHONE["height"]
    assert page.is_hidden("#view") and not page.text_content("#answers") + page.text_content("#json")
    return page.inner_text("#status")


# Reading photos.


@pytest.mark.parametrize("name", FILES)
def test_a_file_and_an_img_give_python_s_pixels(modules, name):
    if "turned" in name and name.endswith(".webp") and read_image(FILES["turned_6.webp"]).shape == RGB.shape:
        pytest.skip("this OpenCV doesn't apply a WebP file's rotation")
    script = """async (text) => {
        const [{ decodePhoto }, blob] = [await import("./photo.mjs"), blobOf(text)];
        return [listed(await decodePhoto(blob)), listed(await decodePhoto(imageOf(URL.createObjectURL(blob))))];
    }"""
    for pixels in modules.evaluate(script, encoded(FILES[name])):
        np.testing.assert_array_equal(as_rgb(pixels), read_image(FILES[name]))


@pytest.mark.parametrize("name", ["profile.jpeg", "turned_6.jpeg", "turned_1.png", "turned_6.png"])
def test_an_img_whose_file_is_gone_gives_python_s_pixels(modules, name):
    script = """async (text) => {
        const image = imageOf(URL.createObjectURL(blobOf(text)));
        await image.decode();
        URL.revokeObjectURL(image.src);
        return listed(await (await import("./photo.mjs")).decodePhoto(image));
    }"""
    np.testing.assert_array_equal(as_rgb(modules.evaluate(script, encoded(FILES[name]))), read_image(FILES[name]))


def test_an_img_of_a_changing_address_gives_the_picture_that_it_shows(modules):
    snapshots, headers = iter([RGB, 255 - RGB]), {"Cache-Control": "no-store"}
    modules.route("**/snapshot", lambda route: route.fulfill(body=saved(next(snapshots), "png"), headers=headers))
    pixels = modules.evaluate(
        "async () => listed(await (await import('./photo.mjs')).decodePhoto(imageOf('snapshot')))"
    )
    modules.unroute("**/snapshot")
    np.testing.assert_array_equal(as_rgb(pixels), RGB)


def test_a_browser_that_would_lose_transparent_colours_refuses_only_such_photos(modules):
    script = """async (texts) => {
        const [{ decodePhoto }, kept] = [await import("./photo.mjs"), VideoFrame];
        window.VideoFrame = undefined;
        const results = texts.map((text) => decodePhoto(blobOf(text)).then(() => "read", (error) => error.message));
        return Promise.all(results).finally(() => (window.VideoFrame = kept));
    }"""
    opaque, transparent = modules.evaluate(script, [encoded(FILES[name]) for name in ("grey.png", "turned_1.png")])
    assert opaque == "read" and "without transparency" in transparent


def test_the_manual_s_snippet_answers_as_python_does(page, bundle):
    sideways = np.dstack([np.rot90(PHOTO), np.zeros((334, 200), np.uint8)])
    photo = saved(sideways, "webp", lossless=True, exif=exif(6), icc_profile=wide_profile())
    script = """async (text) => {
        const { Model } = await import("./infer.mjs");
        const [model, file] = [await Model.load(), blobOf(text)];
        const answers = [await model.run(file), await model.run(imageOf(URL.createObjectURL(file)))];
        const context = new OffscreenCanvas(334, 200).getContext("2d");
        model.draw(context, answers[0]);
        const refusal = await model.run(file, { maxMegapixels: 0.05 }).catch((error) => error.message);
        const video = document.createElement("video");
        video.srcObject = await navigator.mediaDevices.getUserMedia({ video: true });
        await video.play();
        const canvas = Object.assign(document.createElement("canvas"), { width: 640, height: 480 });
        canvas.getContext("2d").drawImage(video, 0, 0);
        const live = await Promise.all([video, canvas].map((source) => model.run(source)));
        video.srcObject.getTracks()[0].stop();
        const [x, y] = answers[0].boxes[0];
        return [answers, context.getImageData(x, y, 1, 1).data[3], refusal, live, canvas.toDataURL().split(",")[1]];
    }"""
    answers, opacity_at_corner, refusal, live_answers, frame = page.evaluate(script, encoded(photo))
    model = load(bundle)
    for actual in answers:
        assert_same_answers(actual, dict(model(PHOTO)), pixels=0.2, score=5e-3)
    for actual in live_answers:
        assert_same_answers(actual, dict(model(read_image(base64.b64decode(frame)))), pixels=0.5, score=5e-3)
    assert opacity_at_corner > 100 and "0.05 megapixels" in refusal


# Drawing.


def test_captions_hide_neither_28_cars_nor_each_other(modules):
    cars = [
        [20 + 45 * column, 60 + 42 * row, 60 + 45 * column, 90 + 42 * row] for row in range(4) for column in range(7)
    ]
    script = """async (boxes) => {
        const [{ Pen }, { BOXES }] = [await import("./drawing.mjs"), await import("./kinds/boxes.mjs")];
        const context = Object.assign(document.createElement("canvas"), { width: 800, height: 600 }).getContext("2d");
        const answer = { labels: boxes.map(() => "car"), scores: boxes.map(() => 0.9), boxes };
        BOXES.draw(new Pen(context, [800, 600]), answer, { classes: ["car"] });
        return captions;
    }"""
    modules.evaluate(SPY)
    covered, captions = np.zeros((600, 800), int), modules.evaluate(script, cars)
    for x1, y1, x2, y2 in np.int32([caption["patch"] for caption in captions]):
        covered[y1:y2, x1:x2] += 1
    assert len(captions) >= 6 and covered.max() == 1
    assert max(covered[y1:y2, x1:x2].mean() for x1, y1, x2, y2 in cars) <= 0.1


@pytest.mark.parametrize(
    ("score", "label", "figure"), [(0.79, "good", "0.79"), (0.999, "good", "0.99"), (1, "bad", "1.00")]
)
def test_a_verdict_has_one_colour_and_one_labelled_number(modules, score, label, figure):
    script = """async ([anomaly, label]) => {
        const [{ Pen }, { ANOMALY }] = [await import("./drawing.mjs"), await import("./kinds/anomaly.mjs")];
        const context = document.createElement("canvas").getContext("2d");
        const answer = { labels: [label], scores: [0.558], anomaly, regions: [], heat: new Uint8Array(6) };
        const texts = [];
        context.fillText = (text) => texts.push(text);
        ANOMALY.draw(new Pen(context, [3, 2]), answer);
        return [ANOMALY.summarise(answer), texts, [...context.getImageData(1, 1, 1, 1).data.slice(0, 3)]];
    }"""
    summary, texts, colour = modules.evaluate(script, [score, label])
    assert summary["measure"] == "anomaly score" and texts == [f"{label} (anomaly score {figure})"]
    assert summary["rows"] == [{"label": label, "colour": colour, "figure": figure}]
    assert (colour[1] > colour[0]) == (label == "good")


def test_an_unusable_picture_shows_its_reason_and_no_defect(modules):
    script = """async () => {
        const [{ Pen }, { ANOMALY }] = [await import("./drawing.mjs"), await import("./kinds/anomaly.mjs")];
        const [context, texts] = [document.createElement("canvas").getContext("2d"), []];
        const answer = { labels: ["defect"], scores: [0.5], anomaly: 1, unusable: "dark" };
        context.fillText = (text) => texts.push(text.trim());
        ANOMALY.draw(new Pen(context, [3, 2]), answer);
        return [ANOMALY.summarise(answer).note, texts];
    }"""
    note, texts = modules.evaluate(script)
    assert "too dark to judge" in note and texts == ["unusable: dark"]


def test_a_small_photo_is_drawn_at_the_screen_s_resolution_and_enlarges(page):
    page.evaluate(SPY)
    choose(page, "small.png", saved(cv2.resize(PHOTO, (128, 77)), "png"))
    shown_answer(page)
    pixels, shown_width = page.evaluate("[view.width, view.clientWidth]")
    assert pixels == 2 * shown_width > 600
    page.click("#view")
    page.wait_for_function(f"view.width > {2 * pixels}")
    assert page.locator("#view").bounding_box()["x"] >= 0  # or its left side can't be scrolled to
    assert {caption["font"].split("px")[0] for caption in page.evaluate("captions")} == {"24"}
    page.keyboard.press("Escape")
    page.wait_for_function(f"view.width == {pixels}")


# The page.


@pytest.mark.parametrize("kind", quick_or_matrix(SHOWN, SHOWN[:3]))
def test_the_page_answers_a_photo_chosen_while_it_loads_as_python_does(browser, bundle_of, kind):
    bundle, held = bundle_of(kind, "fp32", "web"), []
    with opened_in(browser, bundle, viewport=PHONE, routes={"**/infer.mjs": lambda route: held.append(route)}) as page:
        choose(page, "<b>photo.png", saved(PHOTO, "png"))
        assert page.inner_text("#source") == "<b>photo.png" and page.inner_text(".busy") == "Loading the model…"
        while not held:
            page.wait_for_timeout(10)
        held[0].continue_()
        actual = shown_answer(page)
        assert_same_answers(actual, dict(load(bundle)(PHOTO)), pixels=0.2, score=5e-3, least=0.1)
        assert page.locator("#answers span").all_text_contents() == list(dict.fromkeys(actual["labels"]))
        assert re.match(r"\d+ ms for 334 . 200", page.text_content("#time")) and page.is_hidden(".busy")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        page.click("#test")
        page.get_by_text("The self-test passed.").wait_for()


def test_the_last_photo_wins(page):
    hold_next_file = """() => {
        const { arrayBuffer } = File.prototype;
        File.prototype.arrayBuffer = function () {
            delete File.prototype.arrayBuffer;
            return new Promise((resolve) => (window.release = () => resolve(arrayBuffer.call(this))));
        };
    }"""
    page.evaluate(hold_next_file)
    choose(page, "slow.png", saved(FRAME, "png"))
    page.wait_for_function("'release' in window")
    assert page.inner_text("#source") == "slow.png" and page.inner_text(".busy") == "Working…"
    choose(page, "quick.png", saved(PHOTO, "png"))
    shown_answer(page)
    page.evaluate("release()")
    page.wait_for_timeout(700)
    assert page.inner_text("#source") == "quick.png" and re.search("334 . 200", page.inner_text("#time"))


REFUSED = {
    "huge.png": (claiming_size("png", 14400, 19200), "19200x14400 is over 100 megapixels"),
    "huge.jpg": (claiming_size("jpeg", 10001, 10000), "10000x10001 is over 100 megapixels"),
    "scan.tif": (saved(RGB, "tiff"), "not a readable image. JPEG, PNG, WebP"),
    "cut.png": (saved(RGB, "png")[:200], "not a readable image"),
    "empty.jpg": (b"", "not a readable image"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_clears_the_old_answer_and_the_next_photo_works(page, name):
    content, message = REFUSED[name]
    choose(page, "first.png", saved(PHOTO, "png"))
    first = shown_answer(page)
    page.evaluate("scrollTo(0, 999)")
    choose(page, name, content)
    assert message in shown_failure(page) and page.inner_text("#source") == name
    choose(page, "next.png", saved(PHOTO, "png"))
    assert shown_answer(page) == first and page.is_hidden(".failed")


def test_the_page_answers_a_camera_until_it_is_unplugged(page, bundle):
    keep_stream = """() => {
        navigator.mediaDevices.getUserMedia = async function (wanted) {
            return (window.stream = await MediaDevices.prototype.getUserMedia.call(this, wanted));
        };
    }"""
    page.evaluate(keep_stream)
    page.click("#camera")
    assert_same_answers(shown_answer(page), dict(load(bundle)(FRAME)), pixels=8, score=0.1, least=0.5)
    page.get_by_text("Stop").click()
    assert page.inner_text("#status") == "Stopped." and not page.evaluate("stream.active")
    page.click("#camera")
    shown_answer(page)
    page.evaluate("stream.getTracks()[0].stop()")
    assert "unplugged" in shown_failure(page) and page.inner_text("#camera") == "Camera"
    page.evaluate("delete navigator.mediaDevices.getUserMedia")


@pytest.mark.parametrize(
    ("error", "words"),
    [("NotAllowedError", "settings"), ("NotFoundError", "No camera"), ("NotReadableError", "other program")],
)
def test_a_camera_that_does_not_start_gives_a_plain_message(page, error, words):
    refuse = "(name) => { navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException('', name)) }"
    page.evaluate(refuse, error)
    page.click("#camera")
    assert words in shown_failure(page) and page.inner_text("#camera") == "Camera"
    page.evaluate("delete navigator.mediaDevices.getUserMedia")
