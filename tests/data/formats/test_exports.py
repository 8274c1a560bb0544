"""What lies around the labels in real exports: other files of names, masks, results and odd splits."""

import json
import os

import numpy as np
import pytest
from dataset_helpers import BLANK, labels_and_boxes, open_detected, problems_text, write_two_splits
from formats import write_labelled
from helpers import read_json, scenes, write, write_classes
from PIL import Image

from pipeline import UsageError

VOC = (
    "<annotation><size><width>{}</width><height>{}</height></size><object><name>cat</name>"
    "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox></object></annotation>"
)


def write_yolo(root, files):
    for stem in "ab":
        write(root / f"images/{stem}.png", BLANK), write(root / f"labels/{stem}.txt", "0 .5 .5 .2 .2")
    for name, text in {"cats.names": "cat", "dogs.names": "dog", **files}.items():
        write(root / name, text)
    return root


@pytest.mark.parametrize("files", [{"obj.data": "names = data/dogs.names"}, {"data.yaml": "names: dogs.names"}])
def test_of_several_names_files_the_one_that_is_named_counts(tmp_path, files):
    with pytest.raises(UsageError, match=r"cats.names: this and dogs.names name other classes"):
        open_detected(write_yolo(tmp_path, {}))
    assert open_detected(write_yolo(tmp_path, files)).classes == ["dog"]


def test_val_split_stands_in_for_a_folder_that_data_yaml_names_wrongly(tmp_path):
    write_labelled(tmp_path, "yolo", {"train": scenes(3), "holdout": scenes(2)})
    write(tmp_path / "data.yaml", "names: [blue, green, red]\ntrain: [train/images]\nval: gone/images")
    assert len(open_detected(tmp_path, split="holdout", VAL_SPLIT="holdout")) == 2


def test_voc_s_masks_are_no_candidates_for_the_image(tmp_path):
    for stem in "ab":
        write(tmp_path / f"JPEGImages/{stem}.jpg", BLANK), write(tmp_path / f"SegmentationClass/{stem}.png", BLANK)
        write(tmp_path / f"Annotations/{stem}.xml", VOC.format(100, 60))
    assert open_detected(tmp_path, "boxes").files() == ["JPEGImages/a.jpg", "JPEGImages/b.jpg"]


def test_labels_made_on_the_unrotated_picture_are_named(tmp_path):
    for stem in "ab":
        write(tmp_path / f"{stem}.png", BLANK), write(tmp_path / f"{stem}.xml", VOC.format(60, 100))
    assert "a.xml: states 60x100, but a.png is 100x60" in (said := problems_text(open_detected(tmp_path)))
    assert "without its EXIF rotation" in said


def test_cvat_s_one_split_default_is_no_split(tmp_path):
    write_labelled(tmp_path, "coco", {"": scenes(6)})
    (tmp_path / "_annotations.coco.json").rename(tmp_path / "instances_default.json")
    assert {"train", "val"} <= open_detected(tmp_path).survey.made_split.keys()


def test_an_unused_parent_category_is_no_class_and_results_are_no_labels(tmp_path):
    wanted = labels_and_boxes(open_detected(write_two_splits(tmp_path, "coco")))
    tables = read_json(tmp_path / "train/_annotations.coco.json")
    tables["categories"] = [row | {"supercategory": "things"} for row in tables["categories"]]
    tables["categories"].append({"id": 99, "name": "things", "supercategory": "none"})
    write(tmp_path / "train/_annotations.coco.json", json.dumps(tables))
    write(tmp_path / "instances_val_results.json", json.dumps(tables["annotations"]))
    dataset = open_detected(tmp_path)
    assert (dataset.classes, labels_and_boxes(dataset)) == (["blue", "green", "red"], wanted)


def test_a_folder_that_can_t_be_listed_is_refused(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions don't stop root
        if os.path.basename(path) == "red":
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    write_classes(tmp_path, {"": 2})
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(UsageError, match="red can't be listed: Permission denied"):
        open_detected(tmp_path)


def test_a_picture_of_floats_is_refused_by_name(tmp_path):
    Image.fromarray(np.full((24, 36), 0.5, np.float32)).save(write_classes(tmp_path, {"": 2}) / "red/depth.tif")
    with pytest.raises(UsageError, match=r"depth\.tif: "):
        open_detected(tmp_path)
