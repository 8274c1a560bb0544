"""The labelling loop: drafts and the threshold; and tiles."""

import shutil

import numpy as np
import pytest
from formats import write_labelled
from helpers import SMALL_DETECTOR, config, dotted, from_checkpoint, read_json, results, scenes, write, written_config

from pipeline import UsageError, load
from pipeline.decoders import Boxes
from pipeline.run.options import Options
from pipeline.runtime.tiles import tile_rectangles
from pipeline.scripts import load_object
from pipeline.tasks import Detection
from pipeline.tasks.registry import evaluator_for


@pytest.mark.parametrize("name", ["detector", "poser"])
def test_drafts_read_back_as_the_predictions_beside_untouched_photos(request, name, tmp_path):
    names = ["a.png", "a.jpg", "=sub/é 1.png", "x" * 245 + ".png"]
    photos = {file: write(tmp_path / "photos" / file, image) for file, (image, _) in zip(names, scenes(4), strict=True)}
    task = from_checkpoint(request.getfixturevalue(name), tmp_path, DRAFTS=["yolo", "coco", "labelme"])
    answers = {photos[answer["file"]].read_bytes(): answer for answer in task.predict(tmp_path / "photos")}
    for form in ("yolo", "coco", "labelme"):
        data = written_config(Options(data=tmp_path / "predict/drafts" / form), check=False).PIPELINE.DATA
        dataset = load_object(f"dataset.{data.SCRIPT}", data.LOADER, "")(data.ROOT, False, config(), "all")
        assert len(dataset) == 4
        for index, truth in enumerate(dataset.truths()):
            with open(dataset.source(index), "rb") as photo:
                answer = answers[photo.read()]
            assert truth.labels == answer["labels"] != []
            np.testing.assert_allclose(truth.boxes, answer["boxes"], atol=1e-3)
            if name == "poser":
                kept = (points := truth.details["keypoints"])[..., 2] > 0
                assert kept.any() and np.allclose(points[kept, :2], np.array(answer["keypoints"])[kept, :2], atol=1e-3)
    with pytest.raises(UsageError):  # its pictures have boxes drawn into them
        Detection.from_config("yolo.yml", data=tmp_path / "predict/images", output=tmp_path / "x").check()


def test_the_fitted_threshold_is_validation_s_and_serves_until_one_is_set(detector, tmp_path):
    def threshold(data=None, **keys):
        task = from_checkpoint(detector, tmp_path, data=data, **keys)
        task.predictor()
        return task.decoder().score_threshold

    fitted, data = read_json(results(detector) / "deploy/detector.json")[1]["score_threshold"], tmp_path / "data"
    tested = from_checkpoint(detector, tmp_path, TEST_SPLIT="val")
    tested.test()
    again = evaluator_for(tested.decoder(), tested.cfg).fit_thresholds(list(tested.eval_table()), "f1", 0)
    assert fitted == pytest.approx(again["score_threshold"], abs=1e-4) != 0.25
    assert (threshold(ROOT="gone"), threshold(SCORE_THRESHOLD=0.25)) == (fitted, 0.25)
    assert threshold(FIT_THRESHOLD="recall", FIT_TARGET=0.3) > fitted
    own = write(tmp_path / "own.yml", "BASE: voc.yml\nPIPELINE: {PREDICT: {SCORE_THRESHOLD: 0.25}}")
    assert threshold(cfg=own) == 0.25
    shutil.copytree(detector.pipe_cfg.DATA.ROOT, data, ignore=shutil.ignore_patterns("val"))
    with pytest.raises(UsageError, match="nothing is fitted on a test split"):
        threshold(data, FIT_THRESHOLD="recall")


def test_tiles_cover_the_photo_and_pieces_are_joined():
    decoder, objects = (
        Boxes(["a"], tile=[100, 100]),
        np.array([[5, 5, 20, 20], [60, 40, 190, 130], [95, 150, 110, 170], [112, 150, 125, 170]]),
    )
    photo = np.stack([*np.meshgrid(np.arange(250), np.arange(180))], 2)

    def look(part):  # a perfect detector, which reads the tile's place from its pixels
        start, end = np.tile(part[0, 0], 2), np.tile(part[-1, -1] + 1, 2)
        boxes = [box for box in objects.clip(start, end) - start if (box[2:] > box[:2]).all()]
        return {"labels": ["a"] * len(boxes), "scores": [0.9] * len(boxes), "boxes": boxes}

    assert tile_rectangles((180, 90), {"tile": [100, 100], "tile_overlap": 0.25}) == [
        (0, y, 90, y + 100) for y in (0, 40, 80)
    ]
    for whole in (look(photo), {"labels": [], "scores": [], "boxes": []}):
        joined = decoder.merge_tile_predictions(whole, photo, look)
        assert sorted(joined["boxes"]) == objects.tolist() and joined["scores"] == [0.9] * 4


def mosaic(seed, side=6):
    image, objects = np.zeros((60 * side, 100 * side, 3), np.uint8), []
    for number, (part, own) in enumerate(scenes(side * side, seed=seed)):
        x, y = number % side * 100, number // side * 60
        image[y : y + 60, x : x + 100] = part
        objects += [(name, np.add(box, [x, y, x, y]).tolist()) for name, box in own]
    return image, objects


def test_a_tiled_run_finds_small_objects_in_test_predict_and_the_bundle(tmp_path, capsys):
    data = write_labelled(tmp_path / "data", "yolo", {"train": [mosaic(0)], "val": [mosaic(1, 4)]})
    Detection.from_config(None, dotted({"INPUT_SIZE": [64, 96]}), data=data, output=tmp_path / "check").check()
    assert "try --opts DATA.TILE='[64,96]'" in capsys.readouterr().out
    keys = dotted(SMALL_DETECTOR | {"TILE": [64, 96], "EVAL_INTERVAL": 12})
    assert Detection.from_config(None, keys, data=data, output=tmp_path / "run", epochs=12).train()["AP50"] > 0.8
    proof = read_json(tmp_path / "run/deploy/verification.json")["metric"]
    assert proof["proves"] and proof["ncnn"] == pytest.approx(proof["pytorch"], abs=1e-3)
    ours, theirs = (load(tmp_path / folder)(mosaic(2, 4)[0]) for folder in ("run", "run/deploy"))
    assert len(ours["boxes"]) >= 20 and np.allclose(ours["boxes"], theirs["boxes"], atol=0.1)
