"""What the tests of the readers share."""

import numpy as np
from formats import write_labelled
from helpers import config, dotted, scenes, written_config

from pipeline.dataset.kitti_object import kittiObjectDataset
from pipeline.dataset.upright_boxes import BoxDataset
from pipeline.run.options import Options
from pipeline.scripts import load_object

BOX_FORMATS = ["kitti", "voc", "coco", "yolo", "labelme", "cvat", "createml", "label_studio", "box_csv"]

BLANK = np.zeros((60, 100, 3), np.uint8)


def open_format(root, form, split="all", **keys):
    reader = kittiObjectDataset if form == "kitti" else BoxDataset
    return reader(str(root), False, config(RESULTS_ROOT=root / "nowhere", DATA__FORMAT=form, **keys), split)


def labels_and_boxes(dataset):
    return [(truth.labels, truth.boxes.round(3).tolist()) for truth in dataset.truths()]


def problems_text(dataset):
    return "\n".join(map(str, dataset.survey.problems))


def write_two_splits(root, form):
    return write_labelled(root, form, {"train": scenes(3), "valid": scenes(2, seed=1)})


def open_detected(root, task=None, split="all", **keys):
    """Return the dataset that --data and --task give."""
    cfg = written_config(
        Options(data=root, task=task, output=root / "nowhere", opts=dotted(keys)), {"POINTS": []}, check=False
    )
    data = cfg.PIPELINE.DATA
    return load_object(f"dataset.{data.SCRIPT}", data.LOADER, "")(data.ROOT, False, cfg, split)


def named_pixels(dataset, index):
    """Return each pixel's class, with '' where it is ignored."""
    return np.array([*dataset.classes, *[""] * 256])[dataset.truth(index).mask]


def named_points(dataset, index):
    names = dataset.survey.points
    return [
        dict(zip(names, map(tuple, keypoints.round(3).tolist()), strict=True))
        for keypoints in dataset.truth(index).details["keypoints"]
    ]
