"""What shared code may ask of the task `masks`."""

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import POLYGON, RLE, ROTATED
from pipeline.runtime.kinds.masks import MASKS
from pipeline.tasks.masks.decoder import Masks
from pipeline.tasks.masks.drawing import mask_shapes
from pipeline.tasks.masks.evaluator import MaskEvaluator
from pipeline.tasks.spec import TaskSpec

SPEC = TaskSpec(
    name="masks",
    model_folder="segmentation",
    config="segment.yml",
    dataset_scripts=("masks",),
    shapes={POLYGON, ROTATED, RLE},
    labels_noun="outlines",
    kinds=(MASKS,),
    decoder=Masks,
    evaluator=MaskEvaluator,
    to_shapes=ShapeConverter(RLE, mask_shapes),
    audited_as="boxes",
)
