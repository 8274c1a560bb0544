"""The metrics of boxes: COCO's, and those that TEST.METRICS adds."""

from collections.abc import Sequence
from typing import Any

from pipeline.tasks.boxes.coco import coco_metrics
from pipeline.tasks.boxes.kitti import kitti_metrics
from pipeline.tasks.boxes.voc import voc_metrics
from pipeline.tasks.rows import records
from pipeline.types import Row


def metrics(rows: Sequence[Row], cfg: Any) -> dict[str, float]:
    truths, predictions, classes = records(rows, cfg)
    found = coco_metrics(truths, predictions, classes)
    if "voc" in cfg.PIPELINE.TEST.METRICS:
        found |= voc_metrics(truths, predictions, classes)
    if "kitti" in cfg.PIPELINE.TEST.METRICS:
        found |= kitti_metrics(truths, predictions)
    return found
