"""What shared code may ask of the task `instances`: its evaluator, its shapes for drafts, and its TaskSpec."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np

from pipeline.data.drafts import ShapeConverter, with_scores
from pipeline.data.formats import rle
from pipeline.data.formats.shapes import POLYGON, RLE, ROTATED, Shape
from pipeline.errors import UsageError
from pipeline.imaging.figures import mask_paths
from pipeline.runtime.kinds.instances import INSTANCES
from pipeline.tasks.boxes.evaluator import BoxEvaluator
from pipeline.tasks.boxes.matching import Matching
from pipeline.tasks.boxes.spec import SPEC as BOXES
from pipeline.tasks.instances.decoder import Outlines
from pipeline.tasks.instances.metrics import BY_MASK, coco_segmentation, gt_mask
from pipeline.tasks.result_files import ShapeField, read_results
from pipeline.types import Answer, Paths, Prediction, Survey, Truth


class InstanceEvaluator(BoxEvaluator[Outlines]):
    @property
    def matching(self) -> Matching:
        return BY_MASK

    def outline(self, record: Truth | Prediction, index: int) -> Paths:
        mask = gt_mask(record, index) if isinstance(record, Truth) else record.per_object["masks"][index]
        return mask_paths(rle.decode(mask)) or super().outline(record, index)

    def coco_fields(self, prediction: Prediction, index: int) -> Mapping[str, object]:
        return coco_segmentation(prediction, index) if "masks" in prediction.per_object else {}

    def read_results(self, source: Path, truths: Sequence[Truth], survey: Survey) -> Iterable[Answer]:
        field = ShapeField("masks", "segmentation", _parse_rle)
        answers = read_results(source, truths, self.decoder.classes, survey.category_ids, shape_field=field)
        for truth, answer in zip(truths, answers, strict=True):
            if any(tuple(mask["size"]) != truth.size for mask in answer["masks"]):
                raise UsageError(f"{source} has a mask for {truth.file} that is not of its size, {list(truth.size)}")
            enclosing = np.reshape([hotcoco.mask.toBbox(dict(mask)) for mask in answer["masks"]], (-1, 2, 2)).cumsum(1)
            stated = np.reshape(answer["boxes"], (-1, 4))  # zeros where a result has no box
            yield answer | {"boxes": np.where(stated.any(1, keepdims=True), stated, enclosing.reshape(-1, 4)).tolist()}


def _parse_rle(written: object) -> Any:
    if not isinstance(written, dict):
        raise ValueError("a mask must be run lengths, with `size` and `counts`")
    height, width = map(int, written["size"])
    mask: Any = {"size": [height, width], "counts": written["counts"]}
    if not isinstance(mask["counts"], str):
        mask = hotcoco.mask.frPyObjects(mask, height, width)
    hotcoco.mask.area(mask)  # raises ValueError for text that is not run lengths
    return mask


def instance_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    shapes = with_scores(list(map(rle.rle_to_shape, answer["labels"], answer["masks"])), answer)
    return [shape for shape, area in zip(shapes, answer["areas"], strict=True) if area]


SPEC = replace(
    BOXES,
    name="instances",
    model_folder="instances",
    config="instances.yml",
    config_follows_format=False,
    dataset_scripts=("instances",),
    shapes={POLYGON, ROTATED, RLE},
    labels_noun="outlines",
    kinds=(INSTANCES,),
    decoder=Outlines,
    evaluator=InstanceEvaluator,
    to_shapes=ShapeConverter(RLE, instance_shapes),
    # A draft only asks whether an area is 0.
)
