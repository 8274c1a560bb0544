"""The detector, through each mode."""

import csv
import json
import os
import shutil
import subprocess

import cv2
import numpy as np
import pytest
import torch
from formats import write_labelled
from helpers import (
    ODD_NAMES,
    SMALL_DETECTOR,
    dotted,
    from_checkpoint,
    read_json,
    results,
    scenes,
    write,
)

from pipeline import UsageError
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.results.checkpoint import find_best_snapshot
from pipeline.tasks import Detection


def test_the_detector_learns_and_its_bundle_is_proven(detector):
    proof, metrics = (read_json(results(detector) / name) for name in ("deploy/verification.json", "eval/metrics.json"))
    assert metrics["AP50"] > 0.8 and metrics["VOC_AP"] > 0.8
    assert proof["passed"] and proof["metric"]["ncnn"] == pytest.approx(metrics["AP"], abs=1e-3)


def test_its_own_results_score_the_same_in_every_format(detector, tmp_path):
    task = from_checkpoint(detector, tmp_path, FORMATS=["coco", "kitti"], VIS=True, MAX_DETECTIONS=7, MIN_SCORE=0.02)
    wanted = task.test()
    predictions = read_json(tmp_path / "eval/predictions.json")
    assert max(len(p["scores"]) for p in predictions) <= 7 and min(min(p["scores"]) for p in predictions) >= 0.02
    assert len(list(tmp_path.glob("eval/vis/*.jpg"))) == 11
    for source in ("predictions.json", "coco_results.json", "kitti_results"):
        scorer = Detection.from_config("voc.yml", data=detector.pipe_cfg.DATA.ROOT, output=tmp_path / "score")
        assert scorer.score(tmp_path / "eval" / source) == pytest.approx(wanted)


def test_results_for_unknown_images_or_classes_are_reported(detector, tmp_path, capsys):
    one = {"scores": [0.5], "boxes": [[-5, 0, 9, 9]]}
    items = [
        {"file": "ghost.jpg", "labels": ["=1+1"], **one},
        {"file": "C:\\x\\test000.jpg", "labels": ["yeti", "=1+1"]},
    ]
    items[1] |= {key: value * 2 for key, value in one.items()}
    task = Detection.from_config("voc.yml", data=detector.pipe_cfg.DATA.ROOT, output=tmp_path)
    task.score(write(tmp_path / "results.json", json.dumps(items)))
    said = capsys.readouterr().out
    assert "ghost.jpg" in said and "unknown classes are not scored: yeti" in said
    assert next(iter(task.eval_table()))["prediction"].boxes.tolist() == one["boxes"]


def test_predict_needs_only_a_checkpoint_and_survives_a_corrupt_file(detector, tmp_path, capsys):
    (image, objects), photos = next(scenes(1, ODD_NAMES, (180, 300), seed=5)), tmp_path / "photos"
    write(photos / "a.jpg", b"corrupt"), write(photos / "sub/b.png", image), write(photos / "._c.jpg", b"")
    (answer,) = from_checkpoint(detector, tmp_path / "out", "voc.yml", DRAFTS=["yolo"]).predict(photos)
    assert answer["file"] == "sub/b.png" and "a.jpg: a corrupt image" in capsys.readouterr().out
    for name, box in objects:
        np.testing.assert_allclose(answer["boxes"][answer["labels"].index(name)], box, atol=20)
    assert cv2.imread(str(tmp_path / "out/predict/images/sub/b.png.jpg")).shape == image.shape
    write(tmp_path / "draft/val/images/sub/b.png", image)
    shutil.copytree(tmp_path / "out/predict/drafts/yolo/labels/train", tmp_path / "draft/val/labels")
    draft = BoxDataset(str(tmp_path / "draft"), False).truth(0)
    assert draft.labels == answer["labels"] and np.allclose(draft.boxes, answer["boxes"], atol=0.01)

    def count(**keys):
        return len(from_checkpoint(detector, tmp_path / "more", PICTURES=False, **keys).predict(photos)[0]["labels"])

    assert count(SCORE_THRESHOLD=1.0) == 0 < len(answer["labels"]) < count(NMS_IOU=1.0)
    assert not (tmp_path / "more/predict/images").exists()


def test_predict_on_a_video(detector, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (100, 60))
    for image, _ in scenes(3):
        video.write(image[..., ::-1].copy())
    video.release()
    answers = from_checkpoint(detector, tmp_path).predict(tmp_path / "clip.avi")
    assert [answer["file"] for answer in answers] == [f"clip/00000{n}" for n in range(3)] and answers[0]["labels"]
    assert cv2.VideoCapture(str(tmp_path / "predict/clip.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 3


def test_growing_keeps_each_old_class_s_scores(detector, tmp_path, capsys):
    kept, names = ODD_NAMES[:2], (*ODD_NAMES[:2], "added")
    data = write_labelled(tmp_path / "data", "voc", {"train": scenes(5, names), "test": scenes(5, names, seed=1)})
    for cfg in ("voc.yml", None):
        task = from_checkpoint(detector, tmp_path / f"refused {cfg}", cfg, data, END_EPOCH=0, AFTER_TRAIN=False)
        task.predict(data / "test")
        with pytest.raises(UsageError, match="the checkpoint has no class added"):
            task.test()
    assert task.train()["=1+1/AP"] > 0.3 and "added" in task.classes
    capsys.readouterr()
    keys = dotted(SMALL_DETECTOR | {"CLASSES": ["added", *reversed(kept)], "AFTER_TRAIN": False})
    (best,) = results(detector).glob("snapshots/*_best.pth")
    grown = Detection.from_config("voc.yml", keys, weights=best, data=data, output=tmp_path / "grown", epochs=0)
    grown.train()
    images = torch.randn(1, 3, 64, 96)
    for old, new in zip(detector.model.eval()(images), grown.model.eval()(images), strict=True):
        for name in kept:
            torch.testing.assert_close(new[:, 4 + grown.classes.index(name)], old[:, 4 + detector.classes.index(name)])
        torch.testing.assert_close(new[:, :4], old[:, :4])
    (row,) = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith(" =1+1/AP ")]
    assert row[1] == row[2] != "0.0000"


def test_check_lists_faults_and_draws_a_sheet(tmp_path):
    objects = [("a", [0, 0, 1, 1]), ("a", [5, 5, 50, 50])]
    data = write_labelled(tmp_path / "data", "voc", {s: [(next(scenes(1))[0], objects)] for s in ("train", "val")})
    found = Detection.from_config("voc.yml", data=data, output=tmp_path).check()
    assert (
        found["splits"]["val"] == {"images": 1, "boxes": 2, "classes": {"a": 2}} and (tmp_path / "check.jpg").exists()
    )
    twice, small = (problem["message"] for problem in found["problems"])
    assert "in both train and val" in twice and "too small" in small
    write(data / "val/annotations/val000.xml", "<annotation>\n<")
    with pytest.raises(UsageError):
        Detection.from_config("voc.yml", data=data, output=tmp_path).check()
    assert read_json(tmp_path / "check.json")["problems"][0]["line"] == 2


def test_a_fold_s_mosaics_never_show_its_held_out_images(detector):
    fold = detector.training_data().subset([3, 4])
    assert {fold.truth(fold.random_index()).file[-7:] for _ in range(50)} == {"003.png", "004.png"}


def test_names_stay_text_in_csv(detector):
    header = next(csv.reader((results(detector) / "summary.csv").read_text().splitlines()))
    assert "'=1+1/AP" in header


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_report_in_a_browser(detector, tmp_path):
    page = (results(detector) / "report.html").read_text()
    assert "http" not in page.replace("http-equiv", "").partition("base64")[0]
    # A probe, let past the page's own policy, reports what the browser made of it.
    probe = """<script>onload = () => document.title = JSON.stringify([document.scripts.length,
        [...document.images].every(i => i.naturalWidth && i.src.startsWith("data:")),
        document.images.length >= 4,
        ...["\\x3cscript>alert(1)", "Passed"].map(text => document.body.innerText.includes(text))])</script>"""
    write(tmp_path / "page.html", page.replace("default-src 'none'", "script-src 'unsafe-inline'") + probe)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0), "--dump-dom"]
    shown = subprocess.run(["chromium", *flags, (tmp_path / "page.html").as_uri()], capture_output=True, timeout=120)
    assert b"<title>[1,true,true,true,true]</title>" in shown.stdout


@pytest.mark.parametrize("mode", ["test", "predict"])
def test_tiles_with_a_user_s_decoder_are_refused_in_plain_words(detector, tmp_path, mode):
    class NoBoxes:
        def decode(self, outputs, frame):
            return {"labels": [], "scores": [], "boxes": []}

    class Mine(Detection):
        def decoder(self):
            return NoBoxes()

    photo = write(tmp_path / "photo.png", next(scenes(1))[0])
    weights = find_best_snapshot(results(detector))
    task = Mine.from_config(None, dotted({"TILE": [64, 64]}), weights=weights, output=tmp_path / "out", mode="test")
    with pytest.raises(UsageError, match=r"DATA\.TILE needs a built-in decoder.*NoBoxes"):
        task.test() if mode == "test" else task.predict(photo)


def test_an_answer_has_room_for_the_crowds_in_the_data(tmp_path):
    crowd = [("red", [x, y, x + 4, y + 4]) for x in range(0, 90, 6) for y in range(0, 54, 6)]  # of 135
    photos = [(image, crowd) for image, _ in scenes(2)]
    data = write_labelled(tmp_path / "data", "voc", {"train": photos[:1], "val": photos[1:]})
    keys = dotted(SMALL_DETECTOR | {"AFTER_TRAIN": False})
    Detection.from_config(None, keys, data=data, output=tmp_path / "run", epochs=1).train()
    for keys, limit in (({}, 300), ({"MAX_DETECTIONS": 50}, 50)):
        task = Detection.from_config(None, dotted(keys), data=data, output=tmp_path / "run", mode="predict")
        task.predictor()
        assert task.decoder().max_detections == limit
