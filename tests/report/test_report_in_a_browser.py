"""Each task's report, wide and narrow, in which a planted mistake of that task's own kind comes first."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from browser import needs_chromium, opened
from helpers import SMALL_CLASSIFIER, dotted, from_checkpoint, read_json, write
from parts import part
from PIL import Image
from pycocotools import mask as coco_mask

from pipeline import RunError
from pipeline.tasks import Classification

pytestmark = needs_chromium
FIGURES = """() => [...document.querySelectorAll('#worst figure')].filter(figure => figure.offsetParent)
    .sort((a, b) => a.offsetTop - b.offsetTop || a.offsetLeft - b.offsetLeft).map(figure => figure.id)"""
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll('body *')].filter(e => e.offsetParent)
    .map(e => parseFloat(getComputedStyle(e).fontSize)))"""


@contextmanager
def report(folder, file, words):
    """The page, once the file is seen to come first with those words, and all to be readable, at both widths."""
    with opened(folder) as page:
        page.set_default_timeout(20_000)
        page.goto(f"{page.url}report.html")
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            first = first_figure(page)
            assert file in first.inner_text() and words in first.inner_text()
            assert page.evaluate("document.documentElement.scrollWidth") <= width and page.evaluate(SMALLEST_TEXT) >= 12
            cells = page.locator("#classes td:visible").evaluate_all(
                "all => all.map(e => e.getBoundingClientRect().right)"
            )
            assert max(cells) <= width
            picture = first.locator("img").first
            before = picture.bounding_box()["width"]
            picture.click()
            assert picture.bounding_box()["width"] > 1.3 * before
            picture.click()
            assert picture.bounding_box()["width"] == before
        yield page


def first_figure(page):
    return page.locator(f"#{page.evaluate(FIGURES)[0]}")


def plant(monkeypatch, task, mistake):
    """Answer each photo with its own labels, but for the third, whose answer goes through `mistake`."""
    original, files = type(task).eval_answer, []

    def eval_answer(self, truth, answer):
        files.append(truth.file)
        right = {"labels": list(truth.labels), "scores": [0.999] * len(truth.labels)}
        right |= {name: truth.details[name].copy() for name in ("corners", "keypoints") if name in answer}
        if "boxes" in answer:
            right["boxes"] = truth.boxes.copy()
        if "masks" in answer:
            right["masks"] = [{"size": list(truth.size), "counts": str(runs)} for runs in truth.details["masks"]]
            right["areas"] = [1] * len(truth.labels)
        if isinstance(answer.get("all_scores"), dict):
            right["all_scores"] = {tag: float(tag in truth.labels) for tag in self.classes}
        if len(files) == 3:
            mistake(right, self.classes)
        original(self, truth, right)

    monkeypatch.setattr(type(task), "eval_answer", eval_answer)
    return files


def other_class(answer, classes):
    answer["labels"][0] = classes[classes.index(answer["labels"][0]) - 1]


def drop_tag(answer, classes):
    answer["all_scores"][answer["labels"].pop()] = answer["scores"].pop() - 0.9


def right_angle(answer, classes):
    offsets = answer["corners"][0] - (centre := answer["corners"][0].mean(0))
    answer["corners"][0] = centre + 1.5 * offsets[:, ::-1] * [1, -1]


def swap_points(answer, classes):
    answer["keypoints"][0, :, :2] += 2 * (answer["boxes"][0, 2:] - answer["boxes"][0, :2])


def thin_mask(answer, classes):
    mask = coco_mask.decode(answer["masks"][0])
    mask[np.arange(len(mask)) % 4 > 0] = 0
    answer["masks"][0]["counts"] = coco_mask.encode(mask)["counts"].decode()


@pytest.mark.parametrize(
    ("name", "mistake", "words", "drawn"),
    [
        ("detector", other_class, "taken for", "g.false .line"),
        ("turner", right_angle, "bad angle", "g.misfit .line"),
        ("poser", swap_points, "bad pose", "g.misfit .dot"),
        ("outliner", thin_mask, "bad mask", "g.misfit .line"),
        ("classifier", other_class, "said", ".key"),
        ("tagger", drop_tag, "missed", ".key"),
    ],
)
def test_a_planted_mistake_comes_first(request, tmp_path, monkeypatch, name, mistake, words, drawn):
    task = from_checkpoint(request.getfixturevalue(name), tmp_path)
    files = plant(monkeypatch, task, mistake)
    task.test()
    with report(tmp_path, files[2], words) as page:
        assert page.locator("option").first.inner_text() == "all mistakes (1)"
        assert first_figure(page).locator(drawn).count() > 0


def test_masks_show_the_worst_of_each_class(segmenter, tmp_path):
    data = shutil.copytree(segmenter.pipe_cfg.DATA.ROOT, tmp_path / "data")
    mask = np.array(Image.open(data / "masks/test/test2.png"))
    write(data / "masks/test/test2.png", np.where(mask == 0, 3, mask).astype(np.uint8))
    from_checkpoint(segmenter, tmp_path / "run", data=data).test()
    with report(tmp_path / "run", "test2.png", "missed red") as page:
        (view,) = (option for option in page.locator("option").all_inner_texts() if option.startswith("red"))
        page.select_option("#view", label=view)
        caption = first_figure(page).locator("figcaption div").inner_text()
        assert "test2.png" in caption and "missed red" in caption and "background" not in caption


def test_defects_show_the_false_alarm_first_and_the_oddest_good_photos(inspector, tmp_path):
    data = shutil.copytree(inspector.pipe_cfg.DATA.ROOT, tmp_path / "data")
    write(data / "test/good/planted.png", part(5, "red")[0])
    from_checkpoint(inspector, tmp_path / "run", data=data).test()
    with report(tmp_path / "run", "planted.png", "false alarm") as page:
        assert "rightly" not in "".join(page.locator("#worst figure:visible").all_inner_texts())
        page.select_option("#view", label=page.locator("option").last.inner_text())
        assert "train/good" in first_figure(page).inner_text() and first_figure(page).locator("img").count() == 2


def test_a_refused_deploy_is_said_at_the_top(classifier, tmp_path, monkeypatch):
    task = from_checkpoint(classifier, tmp_path, MAX_IMAGES=7)
    files = plant(monkeypatch, task, other_class)
    task.test()
    monkeypatch.undo()
    monkeypatch.setattr("pipeline.modes.deploy.proof_data.is_close", lambda *_, **__: False)
    with pytest.raises(RunError):
        task.deploy()
    with report(tmp_path, files[2], "said") as page:
        assert page.get_by_text("was refused").bounding_box()["y"] + page.evaluate("scrollY") < 400
        assert "Refused: preprocessing" in (text := page.inner_text("body"))
        assert "The proof scores 7 samples, where the test has 12" in text


def test_fifty_classes_with_chinese_names(tmp_path, monkeypatch):
    names, random = [f"零件{chr(0x4E00 + 7 * number)}号" for number in range(50)], np.random.default_rng(0)
    for name in names:
        for file in ("train/{}/a.png", "train/{}/b.png", "test/{}/c.png"):
            write(tmp_path / "data" / file.format(name), random.integers(0, 255, (24, 36, 3), np.uint8))
    keys = dotted(SMALL_CLASSIFIER | {"AFTER_TRAIN": False, "EVAL_INTERVAL": -1})
    task = Classification.from_config(None, keys, data=tmp_path / "data", output=tmp_path / "run", epochs=1)
    files = plant(monkeypatch, task, other_class)
    task.train()
    with report(tmp_path / "run", files[2], f"said {names[1]}") as page:
        assert page.locator("#classes tbody tr").count() == 50
        assert page.locator("#classes td").first.inner_text() == names[2]
        assert page.locator("h2:text('Commonest confusions') + div td").all_inner_texts() == [names[2], names[1], "1"]
    assert read_json(tmp_path / "run/eval/verdict.json")["value"] == 0.98
