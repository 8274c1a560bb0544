"""From a raw video to checked labels, a trained model and right counts, with a person's part played in Chromium."""

import cv2
import numpy as np
import pytest
from browser import needs_chromium
from helpers import SHARED, read_json
from reviews import page_of, press, serve_review

from pipeline import main, read_dataset
from pipeline.engine.answer import AnswerFormat
from pipeline.engine.model import Model
from pipeline.tasks.registry import TASKS

VIDEO = SHARED / "video/cars.mp4"
pytestmark = [needs_chromium, pytest.mark.skipif(not VIDEO.is_file(), reason="the real datasets are not here")]


class StandInTeacher(Model):
    """Finds what is brighter than the asphalt. Like DETR, it has wrong names for cars from above, and sees a clock."""

    def __init__(self):
        classes = ["car", "cell phone", "clock"]
        super().__init__(AnswerFormat(TASKS["boxes"], classes), dict.fromkeys(classes, 0.5))
        self._max_megapixels = 1

    def _predict(self, image, threshold):
        brightness = image.max(2)
        is_bright = (brightness > np.median(brightness) + 50).astype(np.uint8)
        pieces = cv2.morphologyEx(is_bright, cv2.MORPH_OPEN, np.ones((3, 3)))
        bodies = cv2.morphologyEx(pieces, cv2.MORPH_CLOSE, np.ones((61, 5)))
        boxes = [[x, y, x + w, y + h] for x, y, w, h, area in cv2.connectedComponentsWithStats(bodies)[2][1:].tolist()
                 if area > 3000]  # fmt: skip
        labels = ["car" if box[1] == 0 else "cell phone" for box in boxes]
        return {"labels": [*labels, "clock"], "scores": [0.9] * len(boxes) + [0.6], "boxes": [*boxes, [0, 0, 40, 40]]}


def test_from_a_video_to_right_counts(tmp_path, monkeypatch):
    from playwright.sync_api import expect

    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.api.load", lambda *_, **__: StandInTeacher())
        main(["label", str(VIDEO), "--pick", "40", "--output", "cars"])

    with serve_review(tmp_path / "cars/label") as service, page_of(service) as page:
        for name, keys in (("clock", "d"), ("cell phone", ["r", *"car", "Enter"]), ("Whole photos", "a")):
            page.locator("#groups button", has_text=name).click()
            press(page, "Control+a", *keys)
        expect(page.locator("#passed")).to_have_text("40 of 40 photos are passed.")
        assert service.stop() == 0
    photos = read_dataset("cars/label/reviewed")
    assert photos.classes == ["car"] and not photos.survey.model_labelled

    main(["train", "cars/label/reviewed", "--input-size", "128x224", "--opts", "DEPLOY.AFTER_TRAIN=false"])
    main(["predict", str(VIDEO), "--line", "road=0,216,768,216", "--opts", "PREDICT.PICTURES=false"])
    assert read_json(tmp_path / "results/predict/counts.json") == {"road": {"car": {"in": 2, "out": 2}}}
