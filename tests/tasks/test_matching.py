"""Each task judges by its own shapes, and each class gets its own threshold and its own worst images."""

import tracemalloc

import numpy as np
import pytest
from helpers import config
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rods import rod

from pipeline import Prediction, Truth
from pipeline.decoders import Boxes, Corners, TagScores
from pipeline.tasks.boxes.matching import Matcher
from pipeline.tasks.keypoints.metrics import match_by_pose
from pipeline.tasks.registry import evaluator_for
from pipeline.tasks.worst_images import Mistake, select_worst_images


def ranked(hits, label="x", top=0.9):
    """A row with five true boxes, and answers whose scores fall from the top by a ninth of it each."""
    boxes, true = np.array([[20.0 * n, 0, 20 * n + 10, 10] for n in range(20)]), iter(range(5))
    said = boxes[[next(true) if hit else 10 + n for n, hit in enumerate(hits)]]
    scores = top * (1 - np.arange(len(hits)) / 9)
    return {
        "truth": Truth("a", [label] * 5, boxes[:5]),
        "prediction": Prediction("a", [label] * len(hits), scores, said),
    }


@pytest.mark.parametrize(
    ("goal", "target", "wanted"), [("f1", 0, 0.45), ("precision", 0.9, 0.75), ("recall", 0.4, 0.75)]
)
def test_the_threshold_meets_its_goal(goal, target, wanted):
    fitted = evaluator_for(Boxes(["x"]), config()).fit_thresholds([ranked([1, 1, 0, 1, 1, 0, 0, 0])], goal, target)
    assert fitted == {"score_threshold": pytest.approx(wanted)}


def test_a_timid_class_gets_a_threshold_of_its_own_and_a_rare_one_does_not():
    hits = [1, 1, 1, 1, 1, 0, 0, 0]
    rows = [ranked(hits), ranked(hits), ranked(hits, "timid", top=0.18), ranked(hits, "rare")]
    rows[-1]["truth"].details["difficult"] = np.array([0, 0, 1, 1, 1])
    fitted = evaluator_for(Boxes(["x", "timid", "rare"]), config()).fit_thresholds(rows, "f1", 0)
    wanted = {"score_threshold": 0.45, "x/score_threshold": 0.45, "timid/score_threshold": 0.09}
    assert fitted == pytest.approx(wanted)
    decoder = Boxes(["x", "timid", "rare"], 0.45, class_thresholds={"timid": 0.09})
    assert evaluator_for(decoder, config()).details(rows)["f1"] == 1


def test_confident_answers_against_the_labels_are_listed():
    row = ranked([1, 0, 1, 1, 1, 0])
    row["truth"].labels[0] = "y"
    found = evaluator_for(Boxes(["x", "y"], 0.3), config()).details([row])
    faults = [(fault["label"], fault["said"], round(fault["score"], 6)) for fault in found["label_faults"]]
    assert faults == [("y", "x", 0.9), (None, "x", 0.8)]
    assert set(found["worst"][0]["kinds"]) == {"missed", "false", "wrong class", "likely label fault"}
    at_threshold = tuple(found["by_threshold"][name][30] for name in ("precision", "recall"))
    assert (found["precision"], found["recall"]) == (0.5, 0.6) == at_threshold


def test_a_tagger_with_one_answer_for_every_photo_blames_no_label():
    def faults(score_of):
        rows = []
        for number in range(40):
            truth, score = Truth(str(number), ["a"] * (number % 4 > 0)), score_of(number)
            answer = {"file": "", "labels": ["a"] * (score > 0.5), "scores": [], "all_scores": {"a": score}}
            rows.append({"truth": truth, "prediction": Prediction.from_json(answer)})
        return len(evaluator_for(TagScores(["a"]), config()).details(rows)["label_faults"])

    assert faults(lambda number: 0.99) == 0
    assert faults(lambda number: 0.99 if number % 4 or number == 8 else 0.01) == 1


def rods_row(centres, true_degrees, said_degrees):
    true, said = (
        np.array([rod(centre, (46, 8), angle) for centre in centres]) for angle in (true_degrees, said_degrees)
    )
    boxes, labels = np.hstack([true.min(1), true.max(1)]), ["rod"] * len(centres)
    prediction = Prediction("a", labels, np.full(len(labels), 0.9), boxes, per_object={"corners": said})
    return {"truth": Truth("a", labels, boxes, (4000, 4000), {"corners": true}), "prediction": prediction}


def test_rotated_answers_at_right_angles_are_all_wrong():
    evaluator, rows = evaluator_for(Corners(["rod"]), config()), [rods_row([(50, 50), (150, 50)], 45, -45)]
    details = evaluator.details(rows)
    assert (details["precision"], details["recall"], max(details["curves"]["rod"])) == (0, 0, 0)
    assert details["confusion"]["counts"] == [[0, 2], [2, 0]] and evaluator.fit_thresholds(rows, "f1", 0) == {}


def test_thousands_of_rotated_boxes_in_one_photo_take_little_memory():
    rows = [rods_row(np.mgrid[0:60, 0:50].reshape(2, -1).T * 30 + 50, 45, 47)]
    tracemalloc.start()
    metrics = Corners.metrics(rows, config())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert metrics["rotated_AP50"] == 1 and peak < 150e6


def test_poses_are_matched_as_pycocotools_matches_them():
    random = np.random.default_rng(0)
    boxes = np.array([[0.0, 0, 100, 100]]) + 60 * np.arange(20)[:, None]
    points = np.dstack([boxes[:, None, :2] + random.uniform(0, 100, (20, 17, 2)), random.choice([0, 2], (20, 17))])
    said = points + random.normal(0, 1, points.shape) * np.linspace(2, 20, 20)[:, None, None]
    scores, ids = np.linspace(0.9, 0.1, 20), {"image_id": 1, "category_id": 1}
    truth = Truth("a", ["x"] * 20, boxes, (1400, 1400), {"keypoints": points})
    ours = Matcher([truth], [Prediction("a", ["x"] * 20, scores, boxes, said)], ["x"], match_by_pose(config())).match()

    coco, fixed = COCO(), {"area": 1e4, "iscrowd": 0, "num_keypoints": 1, "bbox": [0, 0, 100, 100], **ids}
    labels = [{"id": n, "keypoints": own.ravel().tolist(), **fixed} for n, own in enumerate(points, 1)]
    coco.dataset = {"info": {}, "images": [{"id": 1}], "categories": [{"id": 1}], "annotations": labels}
    coco.createIndex()
    answers = [{"keypoints": own.ravel().tolist(), "score": s, **ids} for own, s in zip(said, scores, strict=True)]
    theirs = COCOeval(coco, coco.loadRes(answers), "keypoints")
    theirs.evaluate()
    assert (ours.gt_of + 1).tolist() == theirs.evalImgs[0]["dtMatches"][0].tolist() and 3 < ours.is_tp.sum() < 17


def test_a_class_s_worst_images_go_by_that_class_alone_and_are_all_counted():
    mistakes = [Mistake(image, "missed", ("common",), 1, "missed common") for image in range(40) for _ in range(image)]
    mistakes += [Mistake(image, "false", ("rare",), 1, "false rare") for image in [*range(35), 2, 2]]
    details = select_worst_images(mistakes, [f"{image}.jpg" for image in range(40)])
    views = {view["name"]: view for view in details["views"]}
    firsts = {name: (details["worst"][view["shown"][0][0]]["file"], view["count"]) for name, view in views.items()}
    assert (firsts["all mistakes"], firsts["rare"]) == (("39.jpg", 40), ("2.jpg", 35))
    assert views["rare"]["shown"][0][1] == "false rare (3 times)"
