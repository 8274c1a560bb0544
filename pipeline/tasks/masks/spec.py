"""The task `masks`: a class for each pixel."""

from collections.abc import Sequence

from pipeline.data.drafts import BACKGROUND, ShapeConverter
from pipeline.data.formats import rle
from pipeline.data.formats.shapes import POLYGON, ROTATED, RUNS, Shape
from pipeline.runtime.kinds.masks import MASKS
from pipeline.tasks.masks.decoder import Masks
from pipeline.tasks.masks.evaluator import MaskEvaluator
from pipeline.tasks.spec import TaskSpec
from pipeline.types import Answer


def _mask_shapes(answer: Answer, size: Sequence[int], classes: Sequence[str], points: Sequence[str]) -> list[Shape]:
    labels = (label for label in answer["labels"] if label != BACKGROUND)
    return [rle.painted(label, answer["mask"] == classes.index(label)) for label in labels]


SPEC = TaskSpec(
    name="masks",
    model_folder="segmentation",
    config="segment.yml",
    dataset_scripts=("masks",),
    shapes={POLYGON, ROTATED, RUNS},
    labels_noun="outlines",
    kinds=(MASKS,),
    decoder=Masks,
    evaluator=MaskEvaluator,
    to_shapes=ShapeConverter(RUNS, _mask_shapes),
    audited_as="boxes",
)
