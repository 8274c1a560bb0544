"""Masks and keypoints, from their files to augmented samples."""

import json

import numpy as np
import pytest
from dataset_helpers import BLANK, problems_text
from formats import write_masks, write_poses
from helpers import COLOURS, config, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pipeline import UsageError
from pipeline.dataset.keypoints import KeypointDataset, flip_keypoint_indices
from pipeline.dataset.masks import MaskDataset

MASK = np.zeros((60, 100), np.uint8)
MASK[15:45, 40:60] = 1
POLYGON = [[40, 15], [60, 15], [60, 45], [40, 45]]
IN_COLOURS = np.array([[0, 0, 0], [128, 64, 0]], np.uint8)[MASK]


def opened(reader, root, files=(), train=False, **keys):
    for name, content in dict(files).items():
        write(root / name, json.dumps(content) if isinstance(content, dict) else content)
    return reader(str(root), train, config(RESULTS_ROOT=root / "none", **keys), "train" if train else "all")


def coco(**annotation):
    categories = [{"id": 5, "name": "thing", "keypoints": ["left_eye", "right_eye"]}]
    annotations = [{"id": 1, "image_id": 1, "category_id": 5, "bbox": [40, 15, 20, 30], **annotation}]
    return {"images": [{"id": 1, "file_name": "a.png"}], "annotations": annotations, "categories": categories}


NAMES = {"classes.txt": "background\nthing"}
LAYOUTS = {
    "by kind": {"images/val/a.png": BLANK, "masks/val/a.png": MASK, **NAMES},
    "by split": {"val/images/a.jpg": BLANK, "val/masks/a_mask.png": MASK, **NAMES},
    "0 and 255": {"val/a.png": BLANK, "val/a_mask.png": MASK * 255, "classes.txt": "thing"},
    "voc": {"val/JPEGImages/a.jpg": BLANK, "val/SegmentationClass/a.png": IN_COLOURS, "val/SegmentationObject/a.png": MASK * 7,
            "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\nthing:128,64,0::"},
    "class_dict": {"val/a.png": BLANK, "val_labels/a_L.png": IN_COLOURS, "class_dict.csv": "name,r,g,b\nbackground,0,0,0\nthing,128,64,0"},
    "coco": {"val/a.png": BLANK, "val/_annotations.coco.json": coco(segmentation=[np.ravel(POLYGON).tolist()])},
    "coco runs": {"val/a.png": BLANK, "val/_annotations.coco.json": coco(segmentation={"size": [60, 100], "counts": [2415, *[30] * 39, 2415]})},
    "yolo": {"val/images/a.png": BLANK, "val/labels/a.txt": "0 .4 .25 .6 .25 .6 .75 .4 .75", "data.yaml": "names: [thing]"},
    "labelme": {"val/a.png": BLANK, "val/a.json": {"shapes": [{"label": "thing", "points": POLYGON}]}},
}  # fmt: skip


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_gives_the_same_mask(tmp_path, files):
    dataset = opened(MaskDataset, tmp_path, files)
    assert (dataset.classes, len(dataset)) == (["background", "thing"], 1)
    np.testing.assert_array_equal(dataset.truth(0).mask, MASK)


def test_a_palette_s_colours_mean_nothing_and_a_dropped_class_is_ignored(tmp_path):
    opened(MaskDataset, tmp_path, LAYOUTS["by kind"])
    png = Image.fromarray(MASK)
    png.putpalette([9, 9, 9, 200, 0, 0]), png.save(tmp_path / "masks/val/a.png")
    np.testing.assert_array_equal(opened(MaskDataset, tmp_path).truth(0).mask, MASK)
    np.testing.assert_array_equal(opened(MaskDataset, tmp_path, CLASS_MAP={"thing": None}).truth(0).mask, MASK * 255)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"masks/val/a.png": MASK[:50]}, "a mask of 100x50"),
        ({"masks/val/a.jpg": MASK}, "JPEG mask"),
        ({"masks/val/a.png": MASK * 5, **NAMES}, "class number 5 has no name"),
        ({"masks/val/a.png": IN_COLOURS, "labelmap.txt": "background:0,0,0::"}, r"a\.png: 600 pixels have colours"),
    ],
)
def test_bad_masks_are_refused(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        opened(MaskDataset, tmp_path, {"images/val/a.png": BLANK, **files})


def test_a_mask_follows_its_image_and_padding_is_ignored(tmp_path):
    keys = {"INPUT_SIZE": [96, 96], "MOSAIC": 0.5, "COLOR": 0.0, "FLIP_VERTICAL": 0.5}
    dataset = opened(MaskDataset, write_masks(tmp_path, {"train": 6, "val": 2}), train=True, **keys)
    np.random.seed(0)
    pixels, masks = map(np.array, zip(*((p, a["mask"]) for p, a in map(dataset.shown, [*range(6)] * 3)), strict=True))
    for number, colour in enumerate(COLOURS.values(), 1):
        assert (np.abs(pixels[masks == number] - np.array(colour)).max(1) < 60).mean() > 0.95
    assert (masks[(pixels == 114).all(3)] == 255).mean() > 0.98
    assert (dataset.view("val", False)[0][1][:19] == 255).all()


def shape(label, points, kind="point"):
    return {"label": label, "points": points, "shape_type": kind, "group_id": 1}


POINTS = {
    "yolo": {"val/a.txt": "0 .5 .5 .2 .5 .45 .5 2 0 0 0", "data.yaml": "names: [thing]\nkpt_shape: [2, 3]"},
    "yolo without visibility": {"val/a.txt": "0 .5 .5 .2 .5 .45 .5 0 0", "data.yaml": "names: [thing]\nkpt_shape: [2, 2]"},
    "coco": {"val/_annotations.coco.json": coco(keypoints=[45, 30, 2, 0, 0, 0])},
    "labelme": {"val/a.json": {"shapes": [shape("thing", POLYGON[::2], "rectangle"), shape("left_eye", [[45, 30]])]},
                "val/b.json": {"shapes": [shape("right_eye", [[9, 9]])]}, "val/b.png": BLANK},
}  # fmt: skip


@pytest.mark.parametrize("name", POINTS)
def test_each_format_gives_the_same_points(tmp_path, name):
    dataset = opened(KeypointDataset, tmp_path, {"val/a.png": BLANK, **POINTS[name]})
    np.testing.assert_allclose(dataset.truth(0).details["keypoints"], [[[45, 30, 2], [0, 0, 0]]])
    np.testing.assert_allclose(dataset.truth(0).boxes, [[40, 15, 60, 45]])
    assert ("not flipped" in problems_text(dataset)) == name.startswith("yolo")


@given(st.integers(0, 1000))
def test_points_stay_on_their_corners_and_swap_in_a_mirror(tmp_path_factory, seed):
    root = write_poses(tmp_path_factory.mktemp("poses"), {"train": 2, "val": 1})
    dataset = opened(KeypointDataset, root, train=True, INPUT_SIZE=[96, 128], MOSAIC=0.5)
    np.random.seed(seed)
    for row in dataset[0][1].numpy():
        (x1, y1, x2, _), (left, right, _) = row[1:5], row[5:].reshape(3, 3)
        for point, corner in ((left, [x1, y1]), (right, [x2, y1])):
            assert np.allclose(point[:2], corner, atol=0.01) == (point[2] > 0)


def test_sides_are_known_by_their_names():
    assert flip_keypoint_indices(["nose", "left_eye", "Right_Eye", "LHip", "RHip", "ear_l", "ear_r"]) == [
        0,
        2,
        1,
        4,
        3,
        6,
        5,
    ]
    assert flip_keypoint_indices(["left_eye", "tail"]) == flip_keypoint_indices(["a", "b"]) == []
