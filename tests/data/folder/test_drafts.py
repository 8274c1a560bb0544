"""Drafts: which photos count as model-labelled, and LabelMe files that X-AnyLabeling opens too."""

import hashlib
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from dataset_helpers import open_detected, open_format, problems_text
from helpers import read_json, scenes, write

from pipeline.data.drafts import DraftExporter
from pipeline.data.formats import rle
from pipeline.data.formats.shapes import box_corners
from pipeline.tasks.registry import TASKS

PHOTOS = [image for image, _ in scenes(8)]
NOTHING, A_BOX = {"labels": [], "boxes": []}, {"labels": ["a"], "boxes": [[10, 6, 50, 30]]}
ROW = "0 0.300000 0.300000 0.400000 0.400000\n"  # that box
SHARED_SHAPE_TYPES = {"polygon", "rectangle", "point"}  # each tool refuses a file with a type that it doesn't know


def write_drafts(root, form, task, answers):
    drafts = DraftExporter([form], TASKS[task].to_shapes, ["a"], [], lambda file, text: write(root / file, text))
    for (stem, answer), photo in zip(answers.items(), PHOTOS, strict=False):
        drafts.add(stem, ".png", cv2.imencode(".png", photo)[1].tobytes(), photo.shape[:2], answer)
    drafts.finish()
    drafts.mark_as_model_labelled()
    return root / form


@pytest.fixture
def data(tmp_path):
    """Two YOLO drafts, among a person's labels that have the same bytes, and in val the same names too."""
    root = write_drafts(tmp_path, "yolo", "boxes", {"empty": NOTHING, "box": A_BOX})
    assert (root / "labels/train/box.txt").read_text() == ROW
    own = {"train/back": "", "train/same": ROW, "train/other": "0 .5 .5 .2 .2", "val/empty": "", "val/box": ROW}
    for (name, text), photo in zip(own.items(), PHOTOS[2:], strict=False):
        write(root / f"images/{name}.png", photo), write(root / f"labels/{name}.txt", text)
    write(root / "data.yaml", "names: [a]")
    return root


def model_labelled(root):
    return {Path(file).with_suffix("").as_posix()[7:] for file in open_format(root, "yolo").survey.model_labelled}


def move(root, old, new):
    for folder, suffix in (("images", "png"), ("labels", "txt")):
        shutil.move(root / f"{folder}/{old}.{suffix}", root / f"{folder}/{new}.{suffix}")


def test_a_draft_marks_only_its_own_photo_wherever_it_goes(data):
    assert model_labelled(data) == {"train/empty", "train/box"}
    move(data, "train/empty", "train/moved"), move(data, "train/box", "val/renamed")
    assert model_labelled(data) == {"train/moved", "val/renamed"}
    move(data, "train/moved", "val/empty")
    assert model_labelled(data) == {"val/empty", "val/renamed"}
    write(data / "labels/val/empty.txt", ROW)
    assert model_labelled(data) == {"val/renamed"}


def test_a_person_s_background_stays_theirs_although_the_model_saw_its_photo(data):
    move(data, "train/empty", "val/own")
    assert model_labelled(data) == {"train/box"}
    assert "names of drafts" not in problems_text(open_format(data, "yolo"))


def test_an_empty_draft_whose_photo_was_saved_again_is_warned_of(data):
    move(data, "val/empty", "val/own"), write(data / "images/train/empty.png", PHOTOS[7])
    assert model_labelled(data) == {"train/box"}
    assert "train/empty.txt: 1 empty label files have the names of drafts" in problems_text(open_format(data, "yolo"))


def test_a_converted_photo_is_known_by_its_name(data):
    move(data, "val/box", "val/own")
    (data / "images/train/box.png").unlink(), write(data / "images/train/box.jpg", PHOTOS[1])
    assert model_labelled(data) == {"train/empty", "train/box"}


def test_an_earlier_version_s_list_drops_no_background(data):
    for file in data.rglob("*.sha256"):
        file.unlink()
    digests = "".join(hashlib.sha256(text.encode()).hexdigest() + "\n" for text in ("", ROW))
    write(data / "labels/train/model-labelled-0123abcd.sha256", digests)
    assert model_labelled(data) == {"train/box", "train/same"}
    assert "2 empty label files count as yours" in problems_text(open_format(data, "yolo"))
    move(data, "train/other", "val/other")  # which leaves a folder of nothing but drafts
    assert model_labelled(data) == {"train/box", "train/same", "train/empty", "train/back"}


def shape_types(file):
    return {row["shape_type"] for row in read_json(file)["shapes"]}


def test_rotated_boxes_open_in_both_tools_and_read_back(tmp_path):
    corners = np.reshape(box_corners([30, 20, 70, 40], 25), (1, 4, 2))
    answer = {"labels": ["a"], "corners": corners}
    root = write_drafts(tmp_path, "labelme", "rotated", dict.fromkeys("xy", answer))
    assert shape_types(root / "x.json") <= SHARED_SHAPE_TYPES
    np.testing.assert_allclose(open_detected(root, "rotated").truth(0).details["corners"], corners, atol=1e-4)


@pytest.mark.parametrize("blur", [1, 3, 9])
def test_masks_with_holes_and_specks_open_in_both_tools_and_read_back_exactly(tmp_path, blur):
    masks = [cv2.blur(np.random.default_rng(seed).random((60, 100)), (blur, blur)) > 0.48 for seed in range(2)]
    answer = {"labels": ["a", "a"], "masks": list(map(rle.encode, masks)), "areas": [1, 1]}
    root = write_drafts(tmp_path, "labelme", "instances", dict.fromkeys("xy", answer))
    assert shape_types(root / "x.json") <= SHARED_SHAPE_TYPES
    found = open_detected(root, "instances").truth(0).details["masks"]
    assert found.tolist() == [mask["counts"] for mask in answer["masks"]]
