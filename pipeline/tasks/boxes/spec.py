"""What shared code may ask of the task `boxes`: its keys, its shapes for drafts, and its TaskSpec."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from pipeline.config.key import Key
from pipeline.data.drafts import ShapeConverter, with_scores
from pipeline.data.formats.shapes import AREA_KINDS, BOX, Shape
from pipeline.log import log
from pipeline.runtime.kinds.boxes import BOXES
from pipeline.runtime.kinds.queries import QUERIES
from pipeline.tasks.boxes.audit import find_faults
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.boxes.evaluator import BoxEvaluator
from pipeline.tasks.boxes.fusion import fuse_boxes
from pipeline.tasks.boxes.pseudo_labels import select_pseudo_labels
from pipeline.tasks.evaluator import PredictionWriter
from pipeline.tasks.spec import ManifestSettings, TaskSpec
from pipeline.types import Answer, PostProcess

# The MODEL section of every task on the detector's pyramid, and that of the detector itself.
PYRAMID_KEYS = {
    "SIZE": Key(
        "small",
        "The built-in model's size.",
        choices=("small",),
        retired={"large": "for more accuracy, start from a public detector: --weights yolox_nano.onnx"},
    ),
    "BACKBONE": Key("", "A channels-first timm model to use as the backbone. '': the built-in one."),
    "GRAPH": Key("", "The layers of a detector from an ONNX file, as JSON. Set from --weights FILE.onnx."),
    "STARTED_FROM": Key(
        [], "That file's name, SHA-256 and stated licence. Set likewise.", item=Key(""), lengths=(0, 3)
    ),
    "NUM_CLASSES": Key(0, "Set from the classes.", low=0, inherit=False),
}
DETECTION_KEYS = PYRAMID_KEYS | {
    "OUTPUT": Key(
        "maps",
        "What the model returns. yolo: one table of centre, size and scores, as YOLOv8 and YOLO11 export. "
        "queries: boxes and logits, with no NMS. exclusive_queries: boxes and the logarithms of a softmax.",
        choices=("maps", "yolo", "queries", "exclusive_queries"),
    ),
    "ARCHITECTURE": Key("", "A transformers detector's config, as JSON. Set from --weights hf://OWNER/NAME."),
    "HEAD_CLASSES": Key([], "The classes of such a detector's head. Set likewise.", item=Key(""), inherit=False),
}
# The settings that a manifest's fields, and its kinds of decoding, stand for.
KEY_FOR_FIELD = {
    "score_threshold": "PIPELINE.PREDICT.SCORE_THRESHOLD",
    "nms_iou": "PIPELINE.TEST.NMS_IOU",
    "max_detections": "PIPELINE.TEST.MAX_DETECTIONS",
    "tile": "PIPELINE.DATA.TILE",
    "points": "MODEL.POINTS",
}
OUTPUT_FOR_DECODING = {"yolo_detection": "yolo", "queries": "queries", "exclusive_queries": "exclusive_queries"}

B = TypeVar("B", bound=Boxes)


class BoxWriter(PredictionWriter[B]):
    """Says which scores were reported."""

    def finish(self) -> None:
        lowest, highest = min(self.decoder.thresholds.values()), max(self.decoder.thresholds.values())
        least = f"{lowest:.3g}" if lowest == highest else f"{lowest:.3g} to {highest:.3g}"
        log.info(f"Boxes that score under {least} are left out; --threshold changes that")


def _manifest_settings(post: PostProcess) -> ManifestSettings:
    keys = {KEY_FOR_FIELD[field]: value for field, value in post.items() if field in KEY_FOR_FIELD}
    keys["PIPELINE.PREDICT.FIT_THRESHOLD"] = ""  # it was fitted already
    if post["task"] in OUTPUT_FOR_DECODING:
        keys["MODEL.OUTPUT"] = OUTPUT_FOR_DECODING[post["task"]]
    thresholds = dict(zip(post["classes"], post.get("thresholds", ()), strict=False))
    fitted = {f"{name}/score_threshold": threshold for name, threshold in thresholds.items()}
    return ManifestSettings(keys, fitted | {"score_threshold": post["fitted_threshold"]} if fitted else {})


def box_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    boxes = np.reshape(answer["boxes"], (-1, 4)).tolist()
    return with_scores([Shape(BOX, label, box) for label, box in zip(answer["labels"], boxes, strict=True)], answer)


SPEC = TaskSpec(
    name="boxes",
    model_folder="detection",
    config="detection.yml",
    config_follows_format=True,
    dataset_scripts=("upright_boxes", "kitti_object", "unlabelled"),
    shapes=AREA_KINDS,
    labels_noun="labels",
    kinds=(BOXES, QUERIES),
    decoder=Boxes,
    evaluator=BoxEvaluator,
    prediction_writer=BoxWriter,
    manifest_settings=_manifest_settings,
    to_shapes=ShapeConverter(BOX, box_shapes),
    fuse_views=fuse_boxes,
    find_faults=find_faults,
    select_pseudo_labels=select_pseudo_labels,
)
