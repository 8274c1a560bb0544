"""A review as its page drives it: in this process, or in a process of its own with Chromium."""

import hashlib
from contextlib import contextmanager

import numpy as np
from browser import chromium
from helpers import scenes
from servers import Service

from pipeline import read_dataset
from pipeline.data.drafts import DraftExporter
from pipeline.imaging.drawing import encode_png
from pipeline.modes.review import open_review
from pipeline.review.site import Site
from pipeline.tasks.registry import TASKS


class Tab:
    def __init__(self, client, name="one"):
        self.client, self.name = client, name
        self.look()

    def look(self):
        self.progress = self.get("progress", tab=self.name)
        return self.progress

    def get(self, address, **query):
        response = self.client.get(f"/api/{address}", query_string=query)
        assert response.status_code == 200, response.text
        return response.json

    def cards(self, group="class", **query):
        ids = self.get("list", group=group, **query)
        return self.get("cards", ids=",".join(ids)) if ids else []

    def post(self, address, **content):
        own = {"tab": self.name, "opening": self.progress["opening"], "seen": self.progress["revision"]}
        answer = self.client.post(f"/api/{address}", json=own | content).json
        self.look()
        return answer.get("error") or answer.get("note")

    def decide(self, action, *cards, **fields):
        """Returns the server's objection, if it has one."""
        ids = [card["id"] if isinstance(card, dict) else str(card) for card in cards]
        return self.post("decisions", action=action, cards=ids, **fields)


@contextmanager
def reviewing(folder, task=""):
    with open_review(folder, task) as review:
        review.folder.copy_photos(range(len(review.photos)))
        yield Tab(Site(review).app.test_client())


def serve_review(folder):
    return Service("-m", "pipeline", "review", folder, log=folder.with_name("review.log"))


@contextmanager
def page_of(service, **options):
    with (
        chromium() as browser,
        browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options) as context,
    ):
        faults, page = [], context.new_page()
        page.on("pageerror", faults.append), page.on("dialog", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.goto(service.url)
        page.wait_for_selector("#groups button")
        yield page
        assert not faults


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def write_drafts(root, answers, task="boxes", form="coco", classes=("blue", "green", "red", "unused"), seed=0):
    """Writes label/<form>/ as `label` would, with a scene for each answer."""

    def save(name, content):
        (path := root / "label" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    drafts = DraftExporter([form], TASKS[task].to_shapes, classes, (), save)
    for number, ((image, _), answer) in enumerate(zip(scenes(len(answers), seed=seed), answers, strict=True)):
        drafts.add(f"p{number}", ".png", encode_png(image), image.shape[:2], answer)
    drafts.finish()
    drafts.mark_as_model_labelled()
    return root / "label"


def scene_answers(count, names=("blue", "green", "red"), seed=0):
    """The scenes' true boxes, with scores that fall from the first photo to the last."""
    return [
        {"labels": [name for name, _ in objects], "boxes": [box for _, box in objects], "scores": [0.9 - n / 100] * 2}
        for n, (_, objects) in enumerate(scenes(count, names, seed=seed))
    ]


def labels_in(folder, task=None):
    """Each photo's labels and boxes, by its file's stem."""
    photos = read_dataset(folder, task=task)
    return {p.file.split("/")[-1].split(".")[0]: (p.labels, p.boxes.tolist()) for p in photos}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "reviewed" not in path.relative_to(folder).parts)
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def assert_same_labels(folder, reviewed, task=None):
    before, after = (read_dataset(each, task=task) for each in (folder, reviewed))
    assert (before.classes, before.keypoint_names) == (after.classes, after.keypoint_names)
    assert (
        sorted(before.files()) == sorted(after.files()) and before.survey.model_labelled == after.survey.model_labelled
    )
    assert {name: sorted(split.files()) for name, split in before.splits.items()} == {
        name: sorted(split.files()) for name, split in after.splits.items()
    }
    places = {file: index for index, file in enumerate(after.files())}
    for index, old in enumerate(before):
        new = after[places[old.file]]
        assert old.labels == new.labels and old.size == new.size
        for name in ("boxes", "keypoints", "ignored", "ignored_regions", "mask", "object_masks"):
            np.testing.assert_array_equal(getattr(old, name), getattr(new, name), err_msg=name)
        np.testing.assert_allclose(old.corners, new.corners, atol=1e-9)  # worked out, in shares or in pixels
        np.testing.assert_array_equal(old.read(), new.read())
        old_truth, new_truth = before.truth(index), after.truth(places[old.file])
        for name in old_truth.details.keys() - {"row"}:
            np.testing.assert_array_equal(old_truth.detail(name), new_truth.detail(name), err_msg=name)
        assert old_truth.image_id == new_truth.image_id or task in ("masks", "tags")
