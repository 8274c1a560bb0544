"""The metrics of boxes and classes, against the official kits and plain calculations."""

import json
import shutil

import numpy as np
import pytest
from helpers import SHARED, config, needs_real_data, read_json
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from pipeline import Prediction, Table, Truth, UsageError
from pipeline.decoders import Boxes, Classes
from pipeline.eval.evaluate import evaluate
from pipeline.tasks import Detection
from pipeline.tasks.boxes.kitti import kitti_metrics
from pipeline.tasks.boxes.metrics import coco_metrics, voc_metrics
from pipeline.tasks.classes.metrics import binary_metrics, class_metrics


@needs_real_data
def test_kitti_matches_the_official_kit(tmp_path):
    shutil.unpack_archive(SHARED / "scoring/kitti_val.tar.gz", tmp_path, filter="data")
    task = Detection.from_config("kitti.yml", data=tmp_path / "kitti_val", output=tmp_path / "run")
    found, wanted = task.score(tmp_path / "kitti_val/results"), read_json(SHARED / "scoring/kitti_val_expected.json")
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=0.001)


@needs_real_data
@pytest.mark.parametrize("name", ["coco_val2014_100", "coco_voc100"])
def test_coco_matches_the_published_figures(tmp_path, name):
    folder = SHARED / "scoring" / name
    found = Detection.from_config("coco.yml", data=folder, output=tmp_path).score(folder / "results.json")
    wanted = read_json(folder / "expected.json")
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=1e-9)


def random_results(seed):
    random, truths, predictions = np.random.default_rng(seed), [], []
    for number in range(13):
        count = random.integers(6)
        corners = random.uniform(0, 200, (count, 2))
        boxes, labels = (
            np.hstack([corners, corners + random.uniform(20, 150, (count, 2))]),
            random.choice(["a", "b"], count),
        )
        truths.append(Truth(str(number), labels.tolist(), boxes, details={"difficult": random.random(count) < 0.2}))
        picks = random.integers(max(count, 1), size=2 * count)
        scores = np.sort(random.random(len(picks)))[::-1]
        predictions.append(
            Prediction(str(number), labels[picks].tolist(), scores, boxes[picks] + random.normal(0, 5, (len(picks), 4)))
        )
    return truths, predictions


def plain_voc(truths, predictions, name):
    """The devkit's procedure, one detection at a time."""
    found = [
        (s, n, b)
        for n, p in enumerate(predictions)
        for c, s, b in zip(p.labels, p.scores, p.boxes, strict=True)
        if c == name
    ]
    total = sum(label == name and not hard for t in truths for label, hard in zip(t.labels, t.ignored, strict=True))
    taken, points, tried = set(), [], 0
    for _, image, box in sorted(found, key=lambda entry: -entry[0]):
        best, best_iou = None, 0
        for row, (label, true) in enumerate(zip(truths[image].labels, truths[image].boxes, strict=True)):
            shared = np.prod(np.maximum(np.minimum(box[2:], true[2:]) - np.maximum(box[:2], true[:2]) + 1, 0))
            iou = shared / (np.prod(box[2:] - box[:2] + 1) + np.prod(true[2:] - true[:2] + 1) - shared)
            if label == name and iou > best_iou:
                best, best_iou = row, iou
        if best_iou >= 0.5 and truths[image].ignored[best]:
            continue
        tried += 1
        taken |= {(image, best)} if best_iou >= 0.5 else set()
        points.append((len(taken) / total, len(taken) / tried))

    def precision_at(recall):
        return max((p for r, p in points if r >= recall), default=0)

    return np.mean([precision_at(n / total) for n in range(1, total + 1)]), np.mean(
        [precision_at(n / 10) for n in range(11)]
    )


def assert_voc_agrees(truths, predictions, classes):
    found, wanted = (
        voc_metrics(truths, predictions, classes),
        [plain_voc(truths, predictions, name) for name in classes],
    )
    assert [found["VOC_AP"], found["VOC_AP07"]] == pytest.approx(np.mean(wanted, 0))
    assert 0.1 < found["VOC_AP"] < 1


@pytest.mark.parametrize("seed", range(3))
def test_voc_matches_a_plain_calculation(seed):
    assert_voc_agrees(*random_results(seed), ["a", "b"])


@needs_real_data
def test_voc_on_voc100(tmp_path):
    tables, results = (
        read_json(SHARED / "scoring/coco_voc100" / name) for name in ("ground_truth.json", "results.json")
    )
    files, names = (
        {row["id"]: row[key] for row in tables[table]}
        for table, key in (("images", "file_name"), ("categories", "name"))
    )
    items = [
        {
            "file": files[r["image_id"]],
            "labels": [names[r["category_id"]]],
            "scores": [r["score"]],
            "boxes": [[x, y, x + w, y + h]],
        }
        for r in results
        for x, y, w, h in [r["bbox"]]
    ]
    (tmp_path / "results.json").write_text(json.dumps(items))
    task = Detection.from_config(
        "voc.yml", {"PIPELINE.DATA.TEST_SPLIT": "all"}, data=SHARED / "voc100/voc", output=tmp_path
    )
    task.score(tmp_path / "results.json")
    truths, predictions = ([row[key] for row in task.eval_table()] for key in ("truth", "prediction"))
    assert sum(len(prediction.labels) for prediction in predictions) == 452
    assert_voc_agrees(truths, predictions, task.classes)


def test_coco_matches_pycocotools_for_each_class():
    truths, predictions = random_results(0)
    for truth in truths:
        truth.details = {"crowd": truth.details["difficult"]}

    def rows(records):
        for image, record in enumerate(records):
            for row, (label, (x1, y1, x2, y2)) in enumerate(zip(record.labels, record.boxes, strict=True)):
                extra = {"score": record.scores[row]} if records is predictions else {"iscrowd": record.ignored[row]}
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
                yield {"id": 1 + 100 * image + row, "image_id": image, "category_id": "ab".index(label), **box, **extra}

    ground = COCO()
    ground.dataset = {"info": {}, "images": [{"id": n} for n in range(13)], "categories": [{"id": 0}, {"id": 1}]}
    ground.dataset["annotations"] = list(rows(truths))
    ground.createIndex()
    reference = COCOeval(ground, ground.loadRes(list(rows(predictions))), "bbox")
    reference.evaluate(), reference.accumulate()
    found, precision = coco_metrics(truths, predictions, ["a", "b"]), reference.eval["precision"][..., 0, -1]
    wanted = [precision.mean(), precision[..., 0].mean(), precision[0, :, 1].mean()]
    assert [found["AP"], found["a/AP"], found["b/AP50"]] == pytest.approx(wanted)


@pytest.mark.parametrize("flag", ["difficult", "crowd"])
@pytest.mark.parametrize("found", [[1], [0, 1]])
def test_difficult_and_crowd_boxes_are_neither_hit_nor_miss(flag, found):
    boxes = np.array([[0.0, 0, 50, 50], [100, 100, 150, 150]])
    truths = [Truth("x", ["a", "a"], boxes, details={flag: np.array([1, 0])})]
    predictions = [Prediction("x", ["a"] * len(found), np.array([0.9, 0.8][: len(found)]), boxes[found])]
    assert coco_metrics(truths, predictions, ["a"])["AP"] == pytest.approx(1)
    assert voc_metrics(truths, predictions, ["a"])["VOC_AP"] == 1


def test_no_detections_at_all_score_zero():
    truths = [Truth("x", ["Car"], np.array([[0.0, 0, 50, 50]]))]
    nothing = [Prediction("x", [], np.zeros(0), np.zeros((0, 4)))]
    found = (
        coco_metrics(truths, nothing, ["Car"]) | voc_metrics(truths, nothing, ["Car"]) | kitti_metrics(truths, nothing)
    )
    assert found["AP"] == found["VOC_AP"] == found["Car/easy"] == 0


def classified(count):
    random, names = np.random.default_rng(0), list("abcdefg"[:count])
    true = random.integers(count, size=101)
    scores = random.dirichlet([1] * count, 101) + 0.2 * np.eye(count)[true]
    scores /= scores.sum(1, keepdims=True)
    predictions = [Prediction("", [names[n] for n in np.argsort(-row)], np.sort(row)[::-1]) for row in scores]
    return true, scores, ([Truth("", [names[n]]) for n in true], predictions, names)


def test_classification_matches_plain_counting():
    true, scores, records = classified(7)
    found, said = class_metrics(*records), scores.argmax(1)
    hits, claimed, present = (np.bincount(labels, minlength=7) for labels in (true[true == said], said, true))
    better = (scores > scores[np.arange(101), true, None]).sum(1)
    assert found["top1"] == pytest.approx(hits.sum() / 101) and found["top5"] == pytest.approx(np.mean(better < 5))
    assert found["F1"] == pytest.approx(np.mean(2 * hits / (claimed + present)))
    assert [found["c/precision"], found["c/recall"]] == pytest.approx([hits[2] / claimed[2], hits[2] / present[2]])
    assert "top5" not in class_metrics(*classified(5)[2])


def test_binary_matches_the_definitions():
    true, scores, records = classified(2)
    found, positives, negatives = binary_metrics(*records), scores[true == 1, 1], scores[true == 0, 1]
    precisions = [np.sum(positives >= cut) / np.sum(scores[:, 1] >= cut) for cut in positives]
    assert found["AP"] == pytest.approx(np.mean(precisions))
    assert found["ROC_AUC"] == pytest.approx(np.mean(positives[:, None] > negatives))
    assert found["negative_accuracy"] == pytest.approx(np.mean(negatives < 0.5))

    def balanced(cut):
        return np.mean(positives >= cut) + np.mean(negatives < cut)

    assert balanced(found["best_threshold"]) == pytest.approx(max(map(balanced, scores[:, 1])))


def table_of(prediction, decoder=None):
    table = Table()
    table.add({"truth": Truth("x", ["a"], np.array([[0.0, 0, 50, 50]])), "prediction": prediction})
    table.decoder = decoder
    return table


def test_the_decoder_says_which_metrics_its_rows_get():
    answer = {"file": "x", "labels": ["a"], "scores": [0.9], "boxes": [[0, 0, 50, 50]]}
    prediction = Prediction.from_json(answer)
    assert "AP" not in evaluate(table_of(prediction, Classes(["a"])), config())
    assert evaluate(table_of(prediction, Boxes(["a"])), config()) == evaluate(table_of(prediction), config())
    with pytest.raises(UsageError, match="no built-in metric knows the answers' angles"):
        evaluate(table_of(Prediction.from_json(answer | {"angles": [30]}, ["angles"])), config())


def test_a_prediction_carries_further_fields():
    answer = {"file": "x", "labels": ["a", "b"], "scores": [0.9, 0.2], "angles": [30, 60], "horizon": [1, 2]}
    prediction = Prediction.from_json(answer, ["angles"])
    assert prediction.to_json() == answer and list(prediction.per_object) == ["angles"]
