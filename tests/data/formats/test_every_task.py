"""Each format gives each task that it can express the same truth, and says what a task leaves out."""

import json
from pathlib import Path

import numpy as np
import pytest
from dataset_helpers import BLANK, labels_and_boxes, named_pixels, named_points, open_detected, problems_text
from drawings import DRAWINGS, NAMES, POINTS, SIZE, coco, cvat, label_studio, labelme, pixels, points, write_drawn, yolo
from formats import WRITERS, write_labelled
from helpers import read_json, scenes, write

from pipeline import UsageError
from pipeline.config import schema
from pipeline.data.drafts import DraftExporter
from pipeline.data.formats import FORMATS
from pipeline.errors import DataError
from pipeline.tasks.registry import TASKS

TASKS_BY_DRAWING = {"boxes": ["boxes"], "tags": ["classes"]}
TASKS_BY_DRAWING |= dict.fromkeys(("polygons", "flat polygons", "brush"), ("boxes", "masks"))
TASKS_BY_DRAWING |= dict.fromkeys(("points", "skeletons"), ("boxes", "keypoints"))
CASES = [
    (form.__name__, drawn, task)
    for form, kinds in DRAWINGS.items()
    for drawn in kinds
    for task in TASKS_BY_DRAWING[drawn]
]
CASES += [(name, "plain boxes", "boxes") for name in WRITERS]


def true_pixels(objects):
    expected = np.full(SIZE, "background", object)
    for name, box in objects:
        expected[pixels(box)] = name
    return expected


def assert_truth(dataset, task, items):
    assert len(dataset) == len(items)
    for index, truth in enumerate(dataset.truths()):
        objects = items[Path(truth.file).stem]
        if task == "classes":
            assert truth.labels == [objects[0][0]]
        elif task == "masks":
            assert (named_pixels(dataset, index) == true_pixels(objects)).all()
        else:
            assert list(zip(truth.labels, truth.boxes.round(2).tolist(), strict=True)) == objects
        if task == "keypoints":
            assert named_points(dataset, index) == [points(box) for _, box in objects]


@pytest.mark.parametrize(("name", "drawn", "task"), CASES)
def test_the_same_scenes_give_the_same_truth(tmp_path, name, drawn, task):
    if drawn == "plain boxes":
        write_labelled(tmp_path, name, {"": scenes(4)})
        items = {f"{number:03}": objects for number, (_, objects) in enumerate(scenes(4))}
    else:
        (form,) = (form for form in DRAWINGS if form.__name__ == name)
        items = write_drawn(tmp_path, form, drawn)
    if (name, drawn, task) == ("labelme", "brush", "boxes"):  # it states its last pixel, and a stated box is kept
        items = {stem: [(n, [*b[:2], b[2] - 1, b[3] - 1]) for n, b in objects] for stem, objects in items.items()}
    dataset = open_detected(tmp_path, task)
    assert_truth(dataset, task, items)
    assert not any(truth.ignored.any() for truth in dataset.truths())


def test_every_format_is_among_those_tried():
    assert {fmt.name for fmt in FORMATS} == {*WRITERS, "reviewed"}  # which tests/review/ tries


def test_data_format_offers_exactly_the_formats():
    assert sorted(schema.DATA["FORMAT"].choices) == sorted(["", *(fmt.name for fmt in FORMATS)])


def classes_of(task):
    return ["background", *NAMES] if task == "masks" else NAMES


def right_answer(task, objects):
    labels = [name for name, _ in objects]
    if task == "masks":
        return {"labels": ["background", *labels], "mask": np.vectorize(classes_of(task).index)(true_pixels(objects))}
    answer = {"labels": labels, "boxes": [box for _, box in objects]}
    if task == "keypoints":
        answer["keypoints"] = [np.divide(list(points(box).values()), [1, 1, 2]) for _, box in objects]
    return answer


def write_drafts(root, name, task, stems):
    """Return each photo's objects, by the bytes of its file."""
    keypoint_names = POINTS if task == "keypoints" else ()
    drafts = DraftExporter(
        [name], TASKS[task].to_shapes, classes_of(task), keypoint_names, lambda file, text: write(root / file, text)
    )
    drawn = {}
    for stem, (image, objects) in zip(stems, scenes(len(stems)), strict=True):
        content = write(root / "photo.png", image).read_bytes()
        drafts.add(stem, ".png", content, SIZE, right_answer(task, objects))
        drawn[content] = objects
    assert drafts.finish() == [name]
    return drawn


@pytest.mark.parametrize(
    ("name", "task"),
    [(name, task) for name in ("yolo", "coco", "labelme") for task in ("boxes", "keypoints")]
    + [("coco", "masks"), ("labelme", "masks"), ("labelme", "classes")],
)
def test_drafts_of_each_kind_read_back_exactly(tmp_path, name, task):
    drawn = write_drafts(tmp_path, name, task, ["a", "b", "c", "d"])
    assert_truth(open_detected(tmp_path / name, task), task, dict(zip("abcd", drawn.values(), strict=True)))


@pytest.mark.parametrize("name", ["yolo", "coco", "labelme"])
def test_drafts_of_photos_with_one_name_keep_their_own_labels(tmp_path, name):
    drawn = write_drafts(tmp_path, name, "boxes", ["cam1/images/1", "cam2/images/1", "A", "a", "classes", "val/1"])
    files = [file.as_posix().lower() for file in tmp_path.rglob("*")]
    assert len(set(files)) == len(files)
    dataset = open_detected(tmp_path / name)
    photos = [Path(dataset.source(index)).read_bytes() for index in range(len(dataset))]
    objects = [list(zip(labels, boxes, strict=True)) for labels, boxes in labels_and_boxes(dataset)]
    assert dict(zip(photos, objects, strict=True)) == drawn


def test_a_yolo_draft_has_the_layout_that_importers_want(tmp_path):
    write_drafts(tmp_path, "yolo", "keypoints", ["a"])
    settings = (tmp_path / "yolo/data.yaml").read_text().splitlines()
    assert [line.partition(":")[0] for line in settings if line[0].isalpha()] == ["train", "val", "names", "kpt_shape"]
    assert (tmp_path / "yolo/images/train/a.png").exists()
    assert (tmp_path / "yolo/labels/train/a.txt").read_text().split()[7:14:3] == ["2", "2", "2"]


@pytest.mark.parametrize("form", [cvat, label_studio, labelme])
def test_shapes_that_a_task_cannot_use_are_counted_with_the_task_that_could(tmp_path, form):
    write_drawn(tmp_path, form, "points")
    assert "20 single points are not used here; --task keypoints can use them" in problems_text(
        open_detected(tmp_path, "boxes")
    )


def test_a_task_that_the_labels_cannot_serve_is_refused_with_those_that_they_can(tmp_path):
    write_drawn(tmp_path, cvat, "polygons")
    with pytest.raises(UsageError, match=r"don't serve --task keypoints; they allow --task masks or .*--task boxes"):
        open_detected(tmp_path, "keypoints")


def test_rles_are_crowds_only_in_cocos_own_kind_of_file(tmp_path):
    write_drawn(tmp_path / "cvat", coco, "brush")
    assert "taken for single objects" in problems_text(open_detected(tmp_path / "cvat", "masks"))
    write_drawn(tmp_path / "own", coco, "polygons")
    tables = read_json(tmp_path / "own/_annotations.coco.json")
    tables["annotations"][0] = read_json(tmp_path / "cvat/_annotations.coco.json")["annotations"][0]
    write(tmp_path / "own/_annotations.coco.json", json.dumps(tables))
    dataset = open_detected(tmp_path / "own", "boxes")
    assert "taken for crowds" in problems_text(dataset)
    assert dataset.truth(0).ignored.tolist() == [True, False]


def test_labelmes_ignore_and_background_labels(tmp_path):
    boxes = {"cat": [[0, 0], [50, 60]], "_background_": [[0, 0], [10, 60]], "__ignore__": [[40, 0], [70, 60]]}
    corners = {name: [a, [b[0], a[1]], b, [a[0], b[1]]] for name, (a, b) in boxes.items()}
    shapes = [{"label": name, "points": own, "shape_type": "polygon"} for name, own in corners.items()]
    for stem in "ab":
        write(tmp_path / f"{stem}.png", BLANK)
        write(tmp_path / f"{stem}.json", json.dumps({"shapes": shapes, "imagePath": f"{stem}.png"}))
    dataset = open_detected(tmp_path)
    assert dataset.classes == ["background", "cat"]
    assert named_pixels(dataset, 0)[30, [5, 20, 45, 60, 80]].tolist() == ["background", "cat", "", "", "background"]


def test_points_in_another_order_are_matched_by_name_and_other_names_refused(tmp_path):
    write_drawn(tmp_path / "train", coco, "skeletons")
    items = write_drawn(tmp_path / "val", coco, "skeletons", prefix="v", order=POINTS[::-1])
    assert_truth(open_detected(tmp_path, split="val"), "keypoints", items)
    as_the_model = open_detected(tmp_path, split="val", MODEL__POINTS=["chin", "ear", "nose"])
    assert as_the_model.survey.points == ["chin", "ear", "nose"]
    assert_truth(as_the_model, "keypoints", items)
    file = tmp_path / "val/_annotations.coco.json"
    write(file, file.read_text().replace("chin", "tail"))
    with pytest.raises(DataError, match=r"ear, tail, nose, but .* nose, chin, ear"):
        open_detected(tmp_path)


def test_yolo_rows_of_points_need_no_kpt_shape(tmp_path):
    items = write_drawn(tmp_path, yolo, "skeletons")
    write(tmp_path / "data.yaml", f"names: {NAMES}")
    assert named_points(open_detected(tmp_path), 0)[0] == dict(
        zip("012", points(items["0"][0][1]).values(), strict=True)
    )


def test_a_hidden_point_may_lie_anywhere_and_a_lone_point_gets_a_box(tmp_path):
    for stem, row in (("a", "0 .5 .5 .2 .2 -9 37 0"), ("b", "0 .5 .5 0 0 .5 .5 2")):
        write(tmp_path / f"{stem}.png", BLANK)
        write(tmp_path / f"{stem}.txt", row + "\n0 .5 .5 .2 .2 .5 .5 2")
    write(tmp_path / "data.yaml", "names: [ball]\nkpt_shape: [1, 3]")
    dataset = open_detected(tmp_path)
    assert dataset.truth(0).details["keypoints"][:, 0, 2].tolist() == [0, 2]
    assert dataset.truth(1).boxes[0].tolist() == [42, 22, 58, 38]
