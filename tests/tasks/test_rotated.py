"""Rotated boxes: their overlap, their loss, their data and what a trained model gives."""

import json

import cv2
import numpy as np
import pytest
import shapely
import torch
from helpers import config, from_checkpoint, read_json, results, write
from rods import NAMES, rod, rods, write_rods

from pipeline import Prediction, Preprocess, Truth, load
from pipeline.dataset.rotated import RotatedDataset
from pipeline.decoders import Corners
from pipeline.geometry import rotated_iou
from pipeline.tasks import RotatedBoxes
from pipeline.tasks.boxes.metrics import coco_metrics
from pipeline.tasks.rotated.loss import encode_rotation
from pipeline.tasks.rotated.metrics import rotated_metrics


def test_the_overlap_is_shapely_s_also_where_edges_touch_or_coincide():
    random = np.random.default_rng(0)
    boxes = [rod(random.uniform(0, 30, 2), random.uniform(1, 40, 2), random.uniform(0, 360)) for _ in range(60)]
    boxes += [rod(centre, (10, 10), angle) for centre in ((5, 5), (15, 5), (10, 5)) for angle in (0, 45, 90, 1e-7)]
    boxes = np.array([*boxes, *(box[::-1] for box in boxes[:5])])
    boxes[:, 2] = boxes[:, 1] + boxes[:, 3] - boxes[:, 0]  # OpenCV has rounded them
    shapes = shapely.polygons(boxes)
    shared, areas = shapely.area(shapely.intersection(shapes[:, None].copy(), shapes)), shapely.area(shapes)
    np.testing.assert_allclose(
        rotated_iou(boxes[:, None], boxes), shared / (areas[:, None] + areas - shared), atol=1e-6
    )


def test_the_targets_have_no_jump_and_do_not_depend_on_the_first_corner():
    def targets(corners):
        return torch.cat(encode_rotation(torch.tensor(np.reshape(corners, (-1, 8)))), 1)

    turning = targets([rod((0, 0), (30, 10), angle) for angle in np.arange(-200, 200, 0.5)])
    squaring = targets([rod((0, 0), (width, 20), 30) for width in np.arange(18, 22, 0.05)])
    assert turning.diff(dim=0).abs().max() < 0.04 and squaring.diff(dim=0).abs().max() < 0.01
    box = rod((5, 9), (30, 10), 25)
    same = targets([np.roll(each, shift, 0) for each in (box, box[::-1]) for shift in range(4)])
    assert (same - same[0]).abs().max() < 1e-4


@pytest.mark.parametrize("sides", [(30, 10), (20, 20), (19.9, 20)])
def test_decoding_the_targets_gives_the_box_back_and_nms_keeps_one_that_crosses_it(sides):
    for angle in range(0, 180, 15):
        corners, maps, turns = rod((24, 24), sides, angle), np.full((5, 1, 1), 1.0, "f4"), np.zeros((5, 1, 1), "f4")
        size, *rest = encode_rotation(torch.tensor(corners.ravel()))
        turns[:, 0, 0] = torch.cat([size - np.log(96), *rest])
        answer = Corners(["a"]).decode([maps, turns], Preprocess((48, 48)).frame((48, 48)))
        assert rotated_iou(np.array(answer["corners"][0]), corners) > 0.999
        assert answer["boxes"][0] == pytest.approx([*corners.min(0), *corners.max(0)], abs=0.01)
    maps = np.array([[0.5, 1.5], [1, 1], [1.5, 0.5], [1, 1], [2, 1]], "f4")[:, None]  # two cells, and one box
    turns = np.array([[-1, -1], [0, 0], [2, -2], [-1, -1], [0, 0]], "f4")[:, None]
    frame = Preprocess((24, 48)).frame((24, 48))
    assert len(Corners(["a"]).decode([maps, turns], frame)["labels"]) == 2
    assert (
        len(Corners(["a"]).decode([maps, np.abs(turns) * [[[-1]], [[0]], [[1]], [[-1]], [[0]]]], frame)["labels"]) == 1
    )


def test_for_upright_boxes_the_metric_is_coco_s():
    random, truths, predictions = np.random.default_rng(0), [], []
    for number in range(20):
        true = np.sort(random.uniform(0, 100, (6, 2, 2)), 1).reshape(-1, 4)
        found = np.sort((np.tile(true, (2, 1)) + random.normal(0, 2, (12, 4))).reshape(-1, 2, 2), 1).reshape(-1, 4)
        corners = [boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) for boxes in (true, found)]
        details = {"corners": corners[0], "difficult": random.random(6) < 0.2}
        truths.append(Truth(str(number), list("aabbab"), true, (100, 100), details))
        scores = np.sort(random.random(12))[::-1]
        predictions.append(
            Prediction(str(number), list("aabbab") * 2, scores, found, per_object={"corners": corners[1]})
        )
    ours, coco = rotated_metrics(truths, predictions, "ab"), coco_metrics(truths, predictions, "ab")
    assert [ours[f"rotated_{name}"] for name in ("AP", "AP50", "AP75")] == pytest.approx(
        [coco["AP"], coco["AP50"], coco["AP75"]]
    )


BOX = rod((50, 30), (40, 16), 30)
FLAT = " ".join(f"{value:.4f}" for value in BOX.ravel())
STUDIO = dict(zip("xy", BOX[1] / [1, 0.6], strict=True)) | {"width": 40, "height": 16 / 0.6, "rotation": 30}
FILES = {
    "dota": {"labelTxt/a.txt": f"imagesource:GoogleEarth\r\ngsd:0.1\r\n{FLAT} small car 0\r\n"},
    "plain dota": {"labelTxt/a.txt": f"\ufeff{FLAT} small car\n"},
    "yolo": {"labels/a.txt": "0 " + " ".join(map(str, (BOX / [100, 60]).ravel())), "data.yaml": "names: [small car]"},
    "roLabelImg": {
        "a.xml": "<annotation><object><name>small car</name><robndbox><cx>50</cx><cy>30</cy><w>40</w><h>16</h>"
        f"<angle>{np.pi / 6}</angle></robndbox></object></annotation>"
    },
    "cvat": {
        "all.xml": '<annotations><image name="a.png"><box label="small car" xtl="30" ytl="22" xbr="70" ybr="38" '
        'rotation="30"/></image></annotations>'
    },
    "label studio": {
        "all.json": json.dumps([{"data": {"image": "a.png"}, "annotations": [{"result": [
            {"type": "rectanglelabels", "original_width": 100, "original_height": 60,
             "value": STUDIO | {"rectanglelabels": ["small car"]}}]}]}])
    },
    "polygon": {
        "a.json": json.dumps({"shapes": [{"label": "small car", "points": [*BOX.tolist(), [50, 30]]}]})
    },
}  # fmt: skip


@pytest.mark.parametrize("form", FILES)
def test_every_format_gives_the_same_corners(tmp_path, form):
    for split in ("train", "val"):
        for name, content in (FILES[form] | {"images/a.png": np.zeros((60, 100, 3), np.uint8)}).items():
            write(tmp_path / name if name == "data.yaml" else tmp_path / split / name, content)
    truth = RotatedDataset(str(tmp_path), train=False).truth(0)
    assert truth.labels == ["small car"] and rotated_iou(truth.details["corners"][0], BOX) > 0.999


@pytest.mark.parametrize("on_device", [False, True])
def test_augmentation_keeps_the_corners_on_their_rods(tmp_path, on_device):
    cfg = config(INPUT_SIZE=[64, 96], ROTATE=180, MOSAIC=0.5, COLOR=0, FLIP_VERTICAL=0.5, CLASSES=NAMES)
    dataset, checked = RotatedDataset(str(write_rods(tmp_path, {"train": 6, "val": 1})), cfg=cfg), 0
    view, finish = dataset.on_device(torch.device("cpu"), 1e9) if on_device else (dataset, lambda batch: batch)
    np.random.seed(0)
    for index in list(range(6)) * 5:
        (image,), (targets,) = finish(view.collate_fn([view[index]]))
        pixels = dataset.preprocess.denormalize(image)
        for row in targets[targets[:, 0] >= 0].numpy():
            corners = row[5:].reshape(4, 2)
            inner = (0.6 * (corners - corners.mean(0)) + corners.mean(0)).astype(int)
            if (inner >= 0).all() and (inner < [96, 64]).all():
                checked += 1 if (pixels[inner[:, 1], inner[:, 0], 2 - int(row[0])] > 200).all() else -0.5
    assert checked > 20


def test_it_learns_and_its_results_and_drafts_read_back(turner, tmp_path):
    metrics, data = read_json(results(turner) / "eval/metrics.json"), turner.pipe_cfg.DATA.ROOT
    assert metrics["rotated_AP50"] > 0.9 and metrics["rotated_AP"] > 0.5
    scorer = RotatedBoxes.from_config("rotated.yml", data=data, output=tmp_path / "score")
    assert scorer.score(results(turner) / "eval/predictions.json") == pytest.approx(metrics)
    answers = from_checkpoint(turner, tmp_path, DRAFTS=["yolo", "coco", "labelme"]).predict(f"{data}/images/test")
    for form in ("yolo", "coco", "labelme"):
        drafts = RotatedDataset(str(tmp_path / "predict/drafts" / form), train=False, split="all")
        for truth, answer in zip(drafts.truths(), answers, strict=True):
            assert truth.labels == answer["labels"]
            assert rotated_iou(truth.details["corners"], np.array(answer["corners"])).min() > 0.99


def test_tiles_find_each_rod_of_a_large_photo_once(bundle_of):
    scenes = list(rods(3, seed=5))
    photo = cv2.hconcat([image for image, _ in scenes])
    true = np.array([c + [100 * n, 0] for n, (_, own) in enumerate(scenes) for _, c in own])
    overlaps = rotated_iou(true[:, None], np.array(load(bundle_of("tiled_turner"))(photo)["corners"]))
    assert (overlaps > 0.5).sum(1).tolist() == [1] * 6
