"""Instance masks: their decoding, their metric, their data and what a trained model gives."""

import json
import tracemalloc

import cv2
import numpy as np
import pytest
import torch
from helpers import config, from_checkpoint, read_json, results, write
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rods import NAMES, write_rods

from pipeline import Preprocess
from pipeline.dataset.instances import InstanceDataset
from pipeline.decoders import Outlines
from pipeline.errors import DataError
from pipeline.runtime.rle import decode_rle
from pipeline.tasks import Instances


def random_outputs(cells=(4, 6)):
    random = np.random.default_rng(0)
    boxes = np.concatenate([random.uniform(0.3, 1.5, (4, *cells)), random.uniform(0, 3, (1, *cells))])
    weights, prototypes = random.normal(0, 1, (3 + 6, *cells)), random.normal(0, 1, (3, 4 * cells[0], 4 * cells[1]))
    weights[3:] = 0
    return [output.astype("f4") for output in (boxes, weights, prototypes)]


@pytest.mark.parametrize("size", [(64, 96), (333, 517), (20, 31)])
def test_masks_are_what_resizing_the_logits_gives_inside_each_box(size):
    boxes, weights, prototypes = outputs = random_outputs()
    answer = Outlines(["a"], nms_iou=1).decode(outputs, Preprocess((64, 96)).frame(size))
    cells = np.argsort(-boxes[4].ravel(), kind="stable")
    y, x = np.mgrid[: size[0], : size[1]] + 0.5
    for cell, (x1, y1, x2, y2), mask, area in zip(
        cells, answer["boxes"], answer["masks"], answer["areas"], strict=True
    ):
        logits = torch.tensor(np.tensordot(weights[:3].reshape(3, -1)[:, cell], prototypes, 1)).double()
        wanted = torch.nn.functional.interpolate(logits[None, None], size, mode="bilinear")[0, 0].numpy() > 0
        wanted &= (x >= x1) & (x < x2) & (y >= y1) & (y < y2)
        assert mask["counts"] == coco_mask.encode(np.asfortranarray(wanted))["counts"].decode()
        assert area == wanted.sum() and np.array_equal(decode_rle(mask), wanted)


def test_a_hundred_masks_in_twelve_megapixels_take_less_memory_than_one_picture():
    tracemalloc.start()
    answer = Outlines(["a"], nms_iou=1).decode(random_outputs((10, 12)), Preprocess((80, 96)).frame((3000, 4000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(answer["masks"]) == 100 and sum(answer["areas"]) > 6e6 and peak < 4e6


def test_it_learns_and_its_metric_is_pycocotools(outliner, tmp_path):
    data = outliner.pipe_cfg.DATA.ROOT
    metrics = from_checkpoint(outliner, tmp_path, FORMATS=["coco"]).test()
    assert metrics["mask_AP50"] > 0.9 and metrics["mask_AP"] > 0.5
    truth, found = COCO(), read_json(tmp_path / "eval/coco_results.json")
    rows = [(f"test{n}", row) for n in range(8) for row in np.loadtxt(f"{data}/labels/test/test{n}.txt")]
    shared = {"iscrowd": 0, "area": 1}
    truth.dataset = {
        "info": {},
        "images": [{"id": f"test{n}", "height": 60, "width": 100} for n in range(8)],
        "categories": [{"id": n} for n in (1, 2, 3)],
        "annotations": [
            {"id": n, "image_id": image, "category_id": int(row[0]) + 1, **shared}
            | {"segmentation": [(row[1:] * ([100, 60] * 4)).tolist()]}
            for n, (image, row) in enumerate(rows, 1)
        ],
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(found), "segm")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert [metrics["mask_AP"], metrics["mask_AP50"]] == pytest.approx(evaluation.stats[:2].tolist(), abs=1e-9)
    bare = write(tmp_path / "bare.json", json.dumps([{k: v for k, v in row.items() if k != "bbox"} for row in found]))
    for source in (results(outliner) / "eval/predictions.json", bare):
        scored = Instances.from_config("instances.yml", data=data, output=tmp_path / "score").score(source)
        assert scored["mask_AP"] == pytest.approx(metrics["mask_AP"])


def masks_of(truth):
    return [decode_rle({"size": truth.size, "counts": counts}) for counts in truth.details["masks"]]


def test_drafts_read_back_exactly(outliner, tmp_path):
    task = from_checkpoint(outliner, tmp_path, DRAFTS=["coco", "labelme"])
    answers = task.predict(f"{outliner.pipe_cfg.DATA.ROOT}/images/test")
    for form in ("coco", "labelme"):
        drafts = InstanceDataset(str(tmp_path / "predict/drafts" / form), train=False, split="all")
        for truth, answer in zip(drafts.truths(), answers, strict=True):
            assert truth.labels == answer["labels"]
            assert truth.details["masks"].tolist() == [mask["counts"] for mask in answer["masks"]]


NUMBERS = np.zeros((60, 100), np.uint8)
NUMBERS[10:40, 10:40], NUMBERS[20:30, 20:30] = 1, 0  # one with a hole
NUMBERS[5:15, 50:90] = NUMBERS[45:55, 50:90] = 2  # and one in two pieces
PICTURES = {
    "numbers": ({"masks/a.png": NUMBERS}, ["object"] * 2),
    "colours": ({"instances/a.png": np.dstack([NUMBERS * 100, NUMBERS * 0, NUMBERS * 0])}, ["object"] * 2),
    "16 bits": ({"instances/a.png": np.array([7, 24000, 26001], np.uint16)[NUMBERS]}, ["24", "26"]),
    "voc": (
        {"SegmentationObject/a.png": NUMBERS, "SegmentationClass/a.png": np.array([0, 2, 1], np.uint8)[NUMBERS]},
        ["dog", "cat"],
    ),
}


@pytest.mark.parametrize("form", PICTURES)
def test_pictures_of_instances_keep_holes_and_pieces(tmp_path, form):
    files, labels = PICTURES[form]
    for split in ("train", "val"):
        for name, content in (files | {"images/a.jpg": np.zeros((60, 100, 3), np.uint8)}).items():
            write(tmp_path / split / name, content)
    if form == "voc":
        write(tmp_path / "classes.txt", "background\ncat\ndog\n")
        outlined = Image.fromarray(np.where(np.arange(100) == 99, 255, NUMBERS).astype(np.uint8))
        outlined.putpalette(list(range(256)) * 3), outlined.save(tmp_path / "val/SegmentationObject/a.png")
    dataset = InstanceDataset(str(tmp_path), train=False)
    assert dataset.truth(0).labels == labels and set(dataset.classes) == set(labels)
    assert np.array_equal(masks_of(dataset.truth(0)), [NUMBERS == 1, NUMBERS == 2])
    points = dataset[0][1][0, 5:].view(-1, 3).numpy()
    x, y = dataset.preprocess.frame((60, 100)).to_photo(points[:, :2]).astype(int).T
    assert np.mean((NUMBERS[y, x] == 1) == points[:, 2]) > 0.98


def test_masks_of_classes_are_refused(tmp_path):
    write(tmp_path / "images/a.jpg", np.zeros((60, 100, 3), np.uint8)), write(tmp_path / "masks/a.png", NUMBERS)
    write(tmp_path / "classes.txt", "background\ncat\ndog\n")
    with pytest.raises(DataError, match="don't tell two objects apart"):
        InstanceDataset(str(tmp_path))


def write_doors(root, names):
    shapes = [
        {"label": name, "points": [[x, y], [x + 20, y], [x + 20, y + 15], [x, y + 15]], "group_id": x}
        for name, x in zip(names, (10, 70), strict=True)
        for y in (5, 35)
    ]
    for split in ("train", "val"):
        write(root / split / "a.png", np.zeros((60, 100, 3), np.uint8))
        write(root / split / "a.json", json.dumps({"shapes": shapes}))
    return InstanceDataset(str(root), cfg=config(FLIP=1.0, SCALE=0, SHIFT=0, INPUT_SIZE=[60, 100]))


@pytest.mark.parametrize(
    ("names", "at_the_left", "warnings"),
    [
        (["left_door", "right_door"], "left_door", 0),
        (["Door L", "Door R"], "Door L", 0),
        (["left_door", "boot"], "left_door", 1),
        (["upright", "boot"], "boot", 0),
    ],
)
def test_a_group_is_one_object_and_a_flip_swaps_sides_or_stays_off(tmp_path, names, at_the_left, warnings):
    dataset = write_doors(tmp_path, names)
    targets = dataset[0][1]
    assert len(targets) == 2 and dataset.classes[int(targets[targets[:, 1].argmin(), 0])] == at_the_left
    assert sum("not flipped" in problem.message for problem in dataset.survey.problems) == warnings
    assert [mask.sum() for mask in masks_of(dataset.view("val", False).truth(0))] == [600, 600]


def test_augmentation_keeps_the_points_on_their_rods(tmp_path):
    cfg = config(INPUT_SIZE=[128, 192], ROTATE=180, MOSAIC=0.5, COLOR=0, CLASSES=NAMES)
    dataset, shares = InstanceDataset(str(write_rods(tmp_path, {"train": 6, "val": 1})), cfg=cfg), []
    np.random.seed(0)
    for image, targets in map(dataset.__getitem__, list(range(6)) * 3):
        pixels = cv2.copyMakeBorder(dataset.preprocess.denormalize(image), 0, 1, 0, 1, cv2.BORDER_REPLICATE)
        for row in targets[targets[:, 0] >= 0].numpy():
            points = row[5:].reshape(-1, 3)[:192]
            x, y, inside = points[points[:, 2] >= 0].astype(int).T
            shares.append(np.mean((pixels[y, x, 2 - int(row[0])] > 170) == inside))
    assert len(shares) > 20 and np.mean(shares) > 0.9
