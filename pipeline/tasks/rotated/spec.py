"""What shared code may ask of the task `rotated`."""

from dataclasses import replace

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import POLYGON, RLE, ROTATED
from pipeline.runtime.kinds.rotated import ROTATED as ROTATED_KIND
from pipeline.tasks.boxes.audit.fixes import make_auditor
from pipeline.tasks.boxes.spec import SPEC as BOXES
from pipeline.tasks.rotated.decoder import Corners
from pipeline.tasks.rotated.drawing import rotated_shapes
from pipeline.tasks.rotated.evaluator import RotatedEvaluator

SPEC = replace(
    BOXES,
    name="rotated",
    model_folder="rotated",
    config="rotated.yml",
    config_follows_format=False,
    dataset_scripts=("rotated",),
    shapes={POLYGON, ROTATED, RLE},
    labels_noun="outlines",
    kinds=(ROTATED_KIND,),
    decoder=Corners,
    evaluator=RotatedEvaluator,
    to_shapes=ShapeConverter(ROTATED, rotated_shapes),
    auditor=make_auditor(lambda truth, index: {"corners": truth.details["corners"][index]}),
)
