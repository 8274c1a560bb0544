"""What shared code may ask of the task `boxes`: its evaluator, its shapes for drafts, and its TaskSpec."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

import numpy as np

from pipeline.config.key import Key
from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import AREA_KINDS, BOX, Shape
from pipeline.imaging.drawing import annotate
from pipeline.log import log
from pipeline.results.files import stream_json_list
from pipeline.results.names import COCO_RESULTS, KITTI_RESULTS
from pipeline.runtime.kinds.boxes import BOXES
from pipeline.runtime.kinds.queries import QUERIES
from pipeline.tasks.boxes.audit import make_auditor
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.boxes.error_analysis import analyse_errors, fit_threshold, match_outcomes
from pipeline.tasks.boxes.fusion import fuse_boxes
from pipeline.tasks.boxes.pseudo_labels import select_pseudo_labels
from pipeline.tasks.decoder import PredictedImage
from pipeline.tasks.evaluator import Evaluator, PredictionWriter
from pipeline.tasks.metrics import unzip_rows
from pipeline.tasks.result_files import coco_category_ids, coco_image_ids, read_results
from pipeline.tasks.spec import ManifestSettings, TaskSpec
from pipeline.types import Answer, Details, Metrics, PostProcess, Prediction, Row, Save, Survey, Truth

SIZES = ("small", "large")
# The MODEL section of every task on the detector's pyramid, and that of the detector itself.
PYRAMID_KEYS = {
    "SIZE": Key("small", "The built-in model's size.", choices=SIZES),
    "BACKBONE": Key("", "A timm model to use as the backbone. '': the built-in one."),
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
KITTI_LINE = "{} -1 -1 -10 {:.4f} {:.4f} {:.4f} {:.4f} -1 -1 -1 -1000 -1000 -1000 -10 {:.8f}\n"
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


class BoxEvaluator(Evaluator[B]):
    def fit_thresholds(self, rows: Sequence[Row], goal: str, target: float) -> Metrics:
        threshold = fit_threshold(*unzip_rows(rows), self.decoder.classes, goal, target)
        return {} if threshold is None else {"score_threshold": threshold}

    def details(self, rows: Sequence[Row]) -> Details:
        return analyse_errors(*unzip_rows(rows), self.decoder.classes, self.decoder.score_threshold)

    def draw(self, image: np.ndarray, row: Row) -> np.ndarray:
        shown = row["prediction"].above(self.decoder.score_threshold)
        gt_outcomes, outcomes = match_outcomes(row["truth"], shown, self.decoder.classes)
        truth = replace(row["truth"], details=row["truth"].details | {"outcome": np.array(gt_outcomes)})
        answer = shown.to_json() | {"outcomes": outcomes}
        return annotate(self.decoder.paint, image, answer, self.decoder.classes, truth, resize=True)

    def write_results(self, rows: Sequence[Row], survey: Survey, save: Save) -> None:
        truths, predictions = unzip_rows(rows)
        if "coco" in self.cfg.PIPELINE.TEST.FORMATS:
            save(COCO_RESULTS, stream_json_list(self._coco_results(truths, predictions, survey)))
        if "kitti" in self.cfg.PIPELINE.TEST.FORMATS:
            for prediction in predictions:
                objects = _objects(prediction)
                lines = [KITTI_LINE.format(label.replace(" ", "_"), *box, score) for label, score, box in objects]
                save(f"{KITTI_RESULTS}/{PurePosixPath(prediction.file).stem}.txt", "".join(lines))

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        return read_results(source, truths, self.decoder.classes, survey.category_ids)

    def coco_fields(self, prediction: Prediction, index: int) -> Mapping[str, object]:
        """Return what the COCO result of the object at that index has beyond its box."""
        return {}

    def _coco_results(
        self, truths: Sequence[Truth], predictions: Sequence[Prediction], survey: Survey
    ) -> Iterator[dict[str, object]]:
        category_ids = coco_category_ids(self.decoder.classes, survey.category_ids)
        for image_id, prediction in zip(coco_image_ids(truths), predictions, strict=True):
            for index, (label, score, (x1, y1, x2, y2)) in enumerate(_objects(prediction)):
                if label in category_ids:
                    ids = {"image_id": image_id, "category_id": category_ids[label]}
                    bbox = [x1, y1, x2 - x1, y2 - y1]
                    yield {**ids, "bbox": bbox, "score": score, **self.coco_fields(prediction, index)}


class BoxWriter(PredictionWriter[B]):
    """Says how many boxes were found."""

    box_count = 0

    def add(self, answer: Answer, image: PredictedImage) -> None:
        self.box_count += len(answer.get("boxes", ()))

    def finish(self) -> None:
        log.info(
            f"Found {self.box_count} boxes with a score of at least {self.decoder.score_threshold:.3g}; "
            "PREDICT.SCORE_THRESHOLD sets another"
        )


def _objects(prediction: Prediction) -> Iterator[tuple[str, float, list[float]]]:
    assert prediction.boxes is not None
    return zip(prediction.labels, prediction.scores.tolist(), prediction.boxes.tolist(), strict=True)


def _manifest_settings(post: PostProcess) -> ManifestSettings:
    keys = {KEY_FOR_FIELD[field]: value for field, value in post.items() if field in KEY_FOR_FIELD}
    keys["PIPELINE.PREDICT.FIT_THRESHOLD"] = ""  # it was fitted already
    if post["task"] in OUTPUT_FOR_DECODING:
        keys["MODEL.OUTPUT"] = OUTPUT_FOR_DECODING[post["task"]]
    return ManifestSettings(keys)


def box_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    boxes = np.reshape(answer["boxes"], (-1, 4)).tolist()
    return [Shape(BOX, label, box) for label, box in zip(answer["labels"], boxes, strict=True)]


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
    auditor=make_auditor(),
    select_pseudo_labels=select_pseudo_labels,
)
