"""The segmentation and keypoint tasks."""

import contextlib
import io
import json

import numpy as np
import pytest
import torch
from helpers import assert_same_answers, from_checkpoint, python, read_json, results, scenes, write
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import accuracy_score, jaccard_score

from pipeline import Prediction, Preprocess, Truth, UsageError, load, read_image
from pipeline.decoders import Masks
from pipeline.tasks.boxes.loss import detection_loss
from pipeline.tasks.keypoints.loss import keypoint_loss
from pipeline.tasks.keypoints.metrics import keypoint_metrics, oks_sigmas
from pipeline.tasks.masks.loss import segmentation_loss

IMAGE = next(scenes(1, seed=3))[0]


@pytest.mark.parametrize(("name", "metric", "least"), [("segmenter", "mIoU", 0.7), ("poser", "keypoint_AP", 0.5)])
def test_it_learns_is_scored_from_its_own_files_and_is_proven_in_int8(
    request, bundle_of, tmp_path, name, metric, least
):
    task = request.getfixturevalue(name)
    metrics, listing = read_json(results(task) / "eval/metrics.json"), results(task) / "eval/predictions.json"
    assert metrics[metric] > least
    assert from_checkpoint(task, tmp_path).score(listing) == pytest.approx(metrics)
    proof = read_json(bundle_of(name, "int8") / "verification.json")["metric"]
    assert proof["name"] == metric and proof["ncnn"] >= metrics[metric] - 0.01


def test_miou_is_scikit_learn_s_and_rows_keep_no_masks(segmenter):
    folder, dataset = results(segmenter) / "eval", segmenter.open_test_set("")
    said = np.ravel([Image.open(folder / item["mask"]) for item in read_json(folder / "predictions.json")])
    true, metrics = np.ravel([truth.mask for truth in dataset.truths()]), read_json(folder / "metrics.json")
    true, said = true[true != 255], said[true != 255]
    assert metrics["mIoU"] == pytest.approx(jaccard_score(true, said, average="macro"), abs=1e-9)
    assert metrics["red/IoU"] == pytest.approx(jaccard_score(true, said, average=None)[3], abs=1e-9)
    assert metrics["pixel_accuracy"] == pytest.approx(accuracy_score(true, said), abs=1e-9)
    assert {row[key].mask for row in segmenter.eval_table() for key in ("truth", "prediction")} == {None}


def test_a_mask_is_a_file_in_files_and_an_array_in_memory(segmenter, tmp_path):
    photo = write(tmp_path / "a.png", IMAGE)
    wanted = load(results(segmenter))(photo)["mask"]
    (answer,) = from_checkpoint(segmenter, tmp_path).predict(photo)
    assert wanted.shape == (60, 100) and (np.asarray(Image.open(tmp_path / "predict" / answer["mask"])) == wanted).all()
    assert (read_image(tmp_path / "predict/images/a.png.jpg") != IMAGE).any()
    (answer,) = json.loads(python(results(segmenter) / "deploy/infer.py", photo, "--masks", tmp_path, check=0).stdout)
    assert np.mean(np.asarray(Image.open(answer["mask"])) == wanted) > 0.995 and (read_image(photo) == IMAGE).all()


def test_a_mask_is_the_argmax_of_interpolated_logits(monkeypatch):
    monkeypatch.setattr("pipeline.runtime.kinds.masks.STRIP_PIXELS", 1000)
    logits = torch.randn(1, 4, 16, 16, generator=torch.Generator().manual_seed(0))
    wanted = torch.nn.functional.interpolate(logits, (192, 192), mode="bilinear")[0, :, 48:144].argmax(0)
    answer = Masks("abcd").decode([logits[0].numpy()], Preprocess((64, 64), "letterbox").frame((96, 192)))
    assert np.mean(answer["mask"] == wanted.numpy()) > 0.9999 and sum(answer["scores"]) == pytest.approx(1)


def test_ignored_pixels_and_unlabelled_points_carry_no_loss():
    logits, masks = torch.randn(1, 3, 4, 4, requires_grad=True), torch.randint(3, (1, 16, 16))
    masks[:, :8] = 255
    sum(segmentation_loss(logits, masks).values()).backward()
    assert not logits.grad[:, :, :2].any() and logits.grad[:, :, 2:].all()
    boxes, points = [torch.ones(1, 5, 8, 8)], [torch.zeros(1, 6, 8, 8, requires_grad=True)]
    targets = torch.tensor([[[0.0, 10, 10, 40, 40, 15, 20, 2, 0, 0, 0]]])
    won = detection_loss(boxes, targets, 64)[1]
    sum(keypoint_loss(points, targets, won, torch.tensor([0.1, 0.1])).values()).backward()
    assert points[0].grad.abs().sum((0, 2, 3)).bool().tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize("count", [5, 17])
def test_keypoint_ap_is_pycocotools(count):
    random, truths, predictions, wanted, found = np.random.default_rng(count), [], [], [], []
    for image in range(30):
        start, labels = random.uniform(0, 200, (3, 2)), random.choice(["a", "b"], 3).tolist()
        points = np.dstack([start[:, None] + random.uniform(0, 60, (3, count, 2)), random.integers(0, 3, (3, count))])
        points[0] *= image % 5 > 0
        said, scores = (
            np.tile(points, (8, 1, 1)) + random.normal(0, 50 / count, (24, count, 3)),
            np.sort(random.random(24))[::-1],
        )
        boxes, crowd = np.hstack([start, start + 60]), random.random(3) < 0.1
        truths.append(Truth("", labels, boxes, details={"keypoints": points, "crowd": crowd}))
        predictions.append(Prediction("", labels * 8, scores, np.tile(boxes, (8, 1)), said))
        for label, corner, own, flag in zip(labels, start, points, crowd, strict=True):
            row = {"id": len(wanted) + 1, "image_id": image, "category_id": ord(label), "bbox": [*corner, 60, 60]}
            wanted.append(
                row | {"area": 3600, "iscrowd": flag, "keypoints": own.ravel(), "num_keypoints": own[:, 2].any()}
            )
        for label, score, own in zip(labels * 8, scores, said, strict=True):
            found.append({"image_id": image, "category_id": ord(label), "score": score, "keypoints": own.ravel()})
    with contextlib.redirect_stdout(io.StringIO()):
        ground = COCO()
        ground.dataset = {"info": {}, "images": [{"id": n} for n in range(30)], "annotations": wanted}
        ground.dataset["categories"] = [{"id": ord(label)} for label in "ab"]
        ground.createIndex()
        evaluation = COCOeval(ground, ground.loadRes(found), "keypoints")
        if count != 17:
            evaluation.params.kpt_oks_sigmas = np.full(count, 1 / count)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    ours = keypoint_metrics(truths, predictions, "ab")
    assert 0.05 < ours["keypoint_AP"] < 0.95
    assert [ours["keypoint_AP"], ours["keypoint_AP50"]] == pytest.approx(evaluation.stats[:2], abs=1e-6)
    with pytest.raises(UsageError, match="SIGMAS has 2 values"):
        oks_sigmas(count, [0.1, 0.2])


def test_points_are_in_the_photo_s_pixels(poser, tmp_path):
    large = np.repeat(np.repeat(IMAGE, 3, 0), 3, 1)
    answer, small = load(results(poser))([large, IMAGE])
    assert_same_answers(load(results(poser) / "deploy")(large), answer, pixels=0.01)
    np.testing.assert_allclose(
        np.array(answer["keypoints"])[0, :, :2] / 3, np.array(small["keypoints"])[0, :, :2], atol=2
    )
    with pytest.raises(UsageError, match="for detection alone"):
        from_checkpoint(poser, tmp_path, TILE=[64, 64]).test()
