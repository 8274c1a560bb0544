"""The web bundle: its one script, and its page in a real browser."""

import json
import re
import shutil
import subprocess
from collections import Counter

import cv2
import numpy as np
import pytest
from browser import needs_chromium, opened
from helpers import assert_same_answers, quick_or_matrix, read_json, scenes, write

from pipeline import UsageError, load
from pipeline.exporting.targets.web import runtime
from pipeline.exporting.targets.web.target import joined_script

PHOTO = cv2.resize(next(scenes(1, seed=9))[0], (334, 200))


def test_the_script_defines_no_name_twice_and_imports_no_file():
    script = joined_script("a.json")
    names = re.findall(r"^(?:async )?(?:function\*?|class|const|let) (\w+)", script, re.MULTILINE)
    assert "Model" in names and max(Counter(names).values()) == 1
    assert not re.search("^import ", script, re.MULTILINE)


def test_without_node_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match=r"needs Node\.js 18"):
        runtime.require_node()


@pytest.mark.parametrize("field", ["strides", "classes", "mean"])
def test_a_wrong_manifest_fails_javascript_s_self_test(bundle_of, tmp_path, field):
    bundle = shutil.copytree(bundle_of("detector", "fp32", "web"), tmp_path / "copy")
    command = ["node", bundle / "infer.mjs", "--self-test"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    network, post = manifest = read_json(bundle / "detector.json")
    holder = post if field in post else network["inputs"][0]
    holder[field] = holder[field][::-1] if field != "mean" else [value + 3 for value in holder[field]]
    write(bundle / "detector.json", json.dumps(manifest))
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "FAILED" in done.stdout


def shown_answer(page):
    page.wait_for_function("document.getElementById('json').textContent")
    return json.loads(page.locator("#json").text_content())


SHOWN = ["detector", "outliner", "binary", "poser", "segmenter", "tiled", "tagger", "tiled_turner", "inspector"]


@needs_chromium
@pytest.mark.parametrize("kind", quick_or_matrix(SHOWN, SHOWN[:3]))
def test_the_page_answers_a_photo_as_python_does(bundle_of, tmp_path, kind):
    bundle, photo = bundle_of(kind, "fp32", "web"), write(tmp_path / "photo.png", PHOTO)
    expected = dict(load(bundle)(photo))
    with opened(bundle) as page:
        page.get_by_text("Ready.").wait_for()
        page.set_input_files("#file", photo)
        actual = shown_answer(page)
        assert_same_answers(actual, expected, pixels=0.2, score=5e-3, least=0.1)
        assert page.locator("#answers span").all_text_contents() == list(dict.fromkeys(actual["labels"]))
        assert re.match(r"\d+ ms for 334 . 200", page.locator("#time").text_content())
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.click("#test")
        page.get_by_text("The self-test passed.").wait_for()
        page.set_input_files("#file", write(tmp_path / "text.jpg", "no photo"))
        page.get_by_text("not a readable image").wait_for()


@needs_chromium
def test_the_page_answers_a_camera_and_every_kind_of_element(bundle_of, tmp_path):
    bundle, frame = bundle_of("detector", "fp32", "web"), cv2.resize(PHOTO, (640, 480))
    planes = cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420).tobytes()
    clip = write(tmp_path / "clip.y4m", b"YUV4MPEG2 W640 H480 F10:1 Ip A1:1 C420jpeg\nFRAME\n" + planes)
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with opened(bundle, *flags, f"--use-file-for-fake-video-capture={clip}") as page:
        page.click("#camera")
        assert_same_answers(shown_answer(page), dict(load(bundle)(frame)), pixels=8, score=0.1, least=0.5)
        page.get_by_text("Stop").click()
        script = """async () => {
            const { Model } = await import("./infer.mjs");
            const model = await Model.load();
            const video = document.createElement("video");
            video.srcObject = await navigator.mediaDevices.getUserMedia({ video: true });
            await video.play();
            const canvas = Object.assign(document.createElement("canvas"), { width: 640, height: 480 });
            canvas.getContext("2d").drawImage(video, 0, 0);
            const image = Object.assign(new Image(64), { src: canvas.toDataURL() });
            const pixels = [...canvas.getContext("2d").getImageData(0, 0, 640, 480).data];
            return [await Promise.all([video, canvas, image].map((source) => model.run(source))), pixels.join()];
        }"""
        answers, pixels = page.evaluate(script)
    seen = np.array(pixels.split(","), np.uint8).reshape(480, 640, 4)[..., :3]
    for actual in answers:
        assert_same_answers(actual, dict(load(bundle)(seen)), pixels=0.5, score=5e-3)
