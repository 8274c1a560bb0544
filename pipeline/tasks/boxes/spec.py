"""The task `boxes`: object detection."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import (
    AREAS,
    BOX,
    Shape,
)
from pipeline.runtime.kinds.boxes import BOXES
from pipeline.runtime.kinds.queries import QUERIES
from pipeline.tasks.auditing import Auditor
from pipeline.tasks.boxes.audit.faults import faults
from pipeline.tasks.boxes.audit.fixes import corrected
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.boxes.evaluator import BoxEvaluator, BoxWriter
from pipeline.tasks.boxes.fusion import combined
from pipeline.tasks.boxes.pseudo_labels import lessons
from pipeline.tasks.spec import ManifestSettings, TaskSpec
from pipeline.types import Answer, PostProcess


def box_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    boxes = np.reshape(answer["boxes"], (-1, 4)).tolist()
    return [Shape(BOX, label, box) for label, box in zip(answer["labels"], boxes, strict=True)]


def box_settings(post: PostProcess) -> ManifestSettings:
    keys: dict[str, object] = {key: value for field, value in post.items() if (key := KEY_FOR_FIELD.get(field))}
    keys["PIPELINE.PREDICT.FIT_THRESHOLD"] = ""  # it was fitted already
    if post["task"] in OUTPUT_FOR_DECODING:
        keys["MODEL.OUTPUT"] = OUTPUT_FOR_DECODING[post["task"]]
    return ManifestSettings(keys)


KEY_FOR_FIELD = {
    "score_threshold": "PIPELINE.PREDICT.SCORE_THRESHOLD",
    "nms_iou": "PIPELINE.TEST.NMS_IOU",
    "max_detections": "PIPELINE.TEST.MAX_DETECTIONS",
    "tile": "PIPELINE.DATA.TILE",
    "points": "MODEL.POINTS",
}
OUTPUT_FOR_DECODING = {"yolo_detection": "yolo", "queries": "queries", "exclusive_queries": "exclusive_queries"}

SPEC = TaskSpec(
    name="boxes",
    model_folder="detection",
    config="detection.yml",
    config_follows_format=True,
    dataset_scripts=("boxes", "kitti_object", "unlabelled"),
    shapes=AREAS,
    labels_noun="labels",
    kinds=(BOXES, QUERIES),
    decoder=Boxes,
    evaluator=BoxEvaluator,
    prediction_writer=BoxWriter,
    manifest_settings=box_settings,
    to_shapes=ShapeConverter(BOX, box_shapes),
    fuse_views=combined,
    auditor=Auditor(faults, corrected),
    select_pseudo_labels=lessons,
)
