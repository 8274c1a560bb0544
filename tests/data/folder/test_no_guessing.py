"""A folder is read only on evidence, and what may spoil the training is said."""

import json

import numpy as np
import pytest
from dataset_helpers import BLANK, labels_and_boxes, open_detected, problems_text
from drawings import coco, write_drawn
from formats import write_labelled
from helpers import read_json, scenes, write, write_classes

from pipeline import UsageError, main
from pipeline.data.layout import detect_config
from pipeline.errors import DataError


def checked(root, capsys, *flags):
    main(["--mode", "check", "--data", str(root), "--output", str(root.parent / "checked"), *flags])
    return capsys.readouterr().out.splitlines()


def test_a_csv_of_boxes_needs_no_header(tmp_path):
    for stem in "ab":
        write(tmp_path / f"images/{stem}.png", BLANK)
    write(tmp_path / "boxes.csv", "images/a.png,1,2,30,40,cat\nimages/a.png,5,6,7,8,dog\nimages/b.png,,,,,\n")
    assert labels_and_boxes(open_detected(tmp_path)) == [(["cat", "dog"], [[1, 2, 30, 40], [5, 6, 7, 8]]), ([], [])]


def photos_in(root, *folders):
    for folder in folders:
        for number, (image, _) in enumerate(scenes(3)):
            write(root / folder / f"{number}.png", image)


def test_photos_with_label_files_of_an_unknown_format_are_no_classes(tmp_path):
    photos_in(tmp_path, "monday", "tuesday")
    for photo in list(tmp_path.glob("*/*.png")):
        write(photo.with_suffix(".pts"), "12 14\n30 31\n")
    with pytest.raises(UsageError, match=r"(?s)6 \.png.*unknown format, such as monday/0\.pts.*--task classes"):
        open_detected(tmp_path)
    assert open_detected(tmp_path, "classes").classes == ["monday", "tuesday"]


def test_masks_in_a_folder_of_an_unknown_name_are_no_class(tmp_path):
    photos_in(tmp_path, "scans")
    for number in range(3):
        write(tmp_path / f"outlines/{number}.png", np.eye(60, 100, dtype=np.uint8) * 255)
    with pytest.raises(UsageError, match=r"outlines/0\.png looks like a mask of scans/0\.png"):
        open_detected(tmp_path)


def test_a_table_of_numbers_is_no_list_of_classes(tmp_path):
    photos_in(tmp_path, "images")
    write(tmp_path / "marks.csv", "".join(f"images/{n}.png,{n}1.5,22.25,3{n},4,5,6\n" for n in range(3)))
    with pytest.raises(UsageError, match=r"marks\.csv"):
        open_detected(tmp_path)


def test_mostly_unlabelled_photos_are_an_open_question(tmp_path, capsys):
    root = write_labelled(tmp_path / "data", "yolo", {"train": scenes(9), "val": scenes(6, seed=1)})
    for file in [*root.glob("train/labels/*[2-8].txt"), *root.glob("val/labels/*[2-8].txt")]:
        file.unlink()
    said = checked(root, capsys)
    assert "Are they background, or not yet labelled?" in "".join(said)
    assert said[-1].startswith("1 open question")


def test_the_last_line_counts_every_warning(tmp_path, capsys):
    root = write_classes(tmp_path / "data", {"train": 3, "val": 1})
    said = checked(root, capsys)
    warned = [line for line in said if line.startswith("warning:")]
    assert "the validation split has only 3 images" in warned[-1]
    assert said[-1].startswith(f"No faults, {len(warned)} warning")


def test_data_yaml_goes_before_a_classes_txt_that_disagrees(tmp_path):
    write_labelled(tmp_path, "yolo", {"train": scenes(3), "val": scenes(3, seed=1)})
    write(tmp_path / "classes.txt", "red\ngreen\nblue\n")
    dataset = open_detected(tmp_path)
    assert dataset.truth(0).labels == ["blue", "green"]
    assert "red, green, blue" in problems_text(dataset) and "blue, green, red" in problems_text(dataset)


@pytest.mark.parametrize(
    ("drawn", "task", "change", "cause"),
    [
        ("polygons", "boxes", {"iscrowd": 1}, "only crowd regions"),
        ("skeletons", "keypoints", {"keypoints": [0] * 9}, "no labelled point"),
        ("polygons", "masks", {"segmentation": [[-9, -9, -5, -9, -5, -5]]}, "no visible pixel"),
    ],
)
def test_nothing_to_learn_from_is_said_and_refused_for_the_whole_set(tmp_path, capsys, drawn, task, change, cause):
    root, file = tmp_path / "data", tmp_path / "data/_annotations.coco.json"
    write_drawn(root, coco, drawn, count=12)
    tables = read_json(file)
    for row in tables["annotations"]:
        row |= change if row["category_id"] == 0 else {}
    tables["categories"].append({"id": 7, "name": "unseen"})
    write(file, json.dumps(tables))
    said = problems_text(open_detected(root, task))
    assert f"blue: {cause}" in said and "unseen: no annotations" in said
    write(file, json.dumps(tables | {"annotations": [row | change for row in tables["annotations"]]}))
    with pytest.raises(SystemExit, match="2"):
        checked(root, capsys, "--task", task)
    assert cause in capsys.readouterr().err
    with pytest.raises(DataError, match="nothing to learn from at all"):
        open_detected(root, task).view("train", train=True)


@pytest.mark.parametrize(("shape_type", "task"), [("circle", "boxes"), ("polygon", "masks")])
def test_labelme_s_circles_are_objects_and_its_polygons_are_masks(tmp_path, shape_type, task):
    write(tmp_path / "a.png", np.zeros((60, 100, 3), np.uint8))
    shape = {"label": "cell", "shape_type": shape_type, "points": [[50, 30], [50, 40], [40, 40]]}
    write(tmp_path / "a.json", json.dumps({"shapes": [shape]}))
    assert detect_config(tmp_path, "").task == task
