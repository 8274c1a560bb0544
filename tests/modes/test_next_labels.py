"""The order of least_sure.csv."""

import csv

import numpy as np
from helpers import from_checkpoint, scenes, write

from pipeline import read_image
from pipeline.decoders import Boxes
from pipeline.modes.predict import least_sure
from pipeline.modes.predict.next_labels import Look, priorities
from pipeline.tasks.decoder import Photo


def looks(places, doubts, is_empty=False):
    random = np.random.default_rng(len(places))
    pairs = zip(places, doubts, strict=True)
    return [Look(np.array(place, float), random.normal(0, 50, 9), is_empty, doubt) for place, doubt in pairs]


LABELLED = looks([(x, y) for x in (0, 2, 4) for y in (0, 2, 4)], [0] * 9)


def test_neighbouring_frames_are_not_ranked_together():
    photos = looks([(1, 1), (1, 1.05), (1.05, 1), (3, 3), (1, 3)], [0.9, 0.89, 0.88, 0.6, 0.1])
    assert np.argsort(-priorities(photos, LABELLED))[:3].tolist() == [0, 3, 4]


def test_unfamiliar_photos_and_empty_answers_come_before_doubtful_ones():
    photos = looks([(1, 1), (12, 12), (3, 1)], [0.6, 0, 0.3]) + looks([(1, 3)], [0], is_empty=True)
    assert set(np.argsort(-priorities(photos, LABELLED))[:2]) == {1, 3}
    mostly_empty = [look._replace(is_empty=number > 0) for number, look in enumerate(LABELLED)]
    assert priorities(photos, mostly_empty).argmin() == 3


def test_a_crowd_of_clear_boxes_is_less_doubtful_than_one_box_at_the_threshold():
    def doubt(scores):
        return Boxes(["a"], 0.4).doubt({"scores": scores}, Photo("", "", (1, 1), []))

    assert doubt([0.9] * 40 + [0.41]) < 0.1 < 0.4 < doubt([0.41]) < doubt([0.41] * 5) < 0.9


def test_predict_puts_the_strange_photo_first_and_copies_last(detector, tmp_path, monkeypatch):
    def ranking():
        from_checkpoint(detector, tmp_path, PICTURES=False).predict(tmp_path / "photos")
        return list(csv.DictReader((tmp_path / "predict/least_sure.csv").read_text().splitlines()))

    for number, (image, _) in enumerate(scenes(8, seed=5)):
        write(tmp_path / f"photos/{number}.png", image)
    write(tmp_path / "photos/7_again.png", image)
    write(tmp_path / "photos/labelled.png", read_image(detector.training_data().source(0)))
    write(
        tmp_path / "photos/strange.png",
        np.kron(np.indices((6, 10, 1)).sum(0) % 2 * 255, np.ones((10, 10, 3))).astype("u1"),
    )
    rows = ranking()
    assert rows[0]["file"] == "strange.png" and {row["file"] for row in rows[-2:]} == {"7_again.png", "labelled.png"}
    monkeypatch.setattr(least_sure, "MOST_RANKED", 6)
    assert sorted(row["file"] for row in ranking()) == sorted(row["file"] for row in rows)
