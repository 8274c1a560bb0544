"""What shared code may ask of the task `boxes`."""

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import AREA_KINDS, BOX
from pipeline.runtime.kinds.boxes import BOXES
from pipeline.runtime.kinds.queries import QUERIES
from pipeline.tasks.boxes.audit.fixes import make_auditor
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.boxes.drawing import box_shapes
from pipeline.tasks.boxes.evaluator import BoxEvaluator, BoxWriter
from pipeline.tasks.boxes.fusion import fuse_boxes
from pipeline.tasks.boxes.pseudo_labels import select_pseudo_labels
from pipeline.tasks.spec import ManifestSettings, TaskSpec
from pipeline.types import PostProcess

KEY_FOR_FIELD = {
    "score_threshold": "PIPELINE.PREDICT.SCORE_THRESHOLD",
    "nms_iou": "PIPELINE.TEST.NMS_IOU",
    "max_detections": "PIPELINE.TEST.MAX_DETECTIONS",
    "tile": "PIPELINE.DATA.TILE",
    "points": "MODEL.POINTS",
}
OUTPUT_FOR_DECODING = {"yolo_detection": "yolo", "queries": "queries", "exclusive_queries": "exclusive_queries"}


def _manifest_settings(post: PostProcess) -> ManifestSettings:
    keys = {KEY_FOR_FIELD[field]: value for field, value in post.items() if field in KEY_FOR_FIELD}
    keys["PIPELINE.PREDICT.FIT_THRESHOLD"] = ""  # it was fitted already
    if post["task"] in OUTPUT_FOR_DECODING:
        keys["MODEL.OUTPUT"] = OUTPUT_FOR_DECODING[post["task"]]
    return ManifestSettings(keys)


SPEC = TaskSpec(
    name="boxes",
    model_folder="detection",
    config="detection.yml",
    config_follows_format=True,
    dataset_scripts=("boxes", "kitti_object", "unlabelled"),
    shapes=AREA_KINDS,
    labels_noun="labels",
    kinds=(BOXES, QUERIES),
    decoder=Boxes,
    evaluator=BoxEvaluator,
    prediction_writer=BoxWriter,
    manifest_settings=_manifest_settings,
    to_shapes=ShapeConverter(BOX, box_shapes),
    fuse_views=fuse_boxes,
    auditor=make_auditor(),
    select_pseudo_labels=select_pseudo_labels,
)
