"""The task `instances`: boxes, each with a mask."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats import rle
from pipeline.data.formats.shapes import POLYGON, ROTATED, RUNS, Shape
from pipeline.runtime.kinds.instances import INSTANCES
from pipeline.tasks.boxes.spec import SPEC as BOXES
from pipeline.tasks.instances.decoder import Outlines
from pipeline.tasks.instances.evaluator import InstanceEvaluator
from pipeline.types import Answer


def _instance_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    found = zip(answer["labels"], answer["masks"], answer["areas"], strict=True)
    return [rle.painted(label, rle.decode(mask)) for label, mask, area in found if area]


SPEC = replace(
    BOXES,
    name="instances",
    model_folder="instances",
    config="instances.yml",
    config_follows_format=False,
    dataset_scripts=("instances",),
    shapes={POLYGON, ROTATED, RUNS},
    labels_noun="outlines",
    kinds=(INSTANCES,),
    decoder=Outlines,
    evaluator=InstanceEvaluator,
    to_shapes=ShapeConverter(RUNS, _instance_shapes),
)
