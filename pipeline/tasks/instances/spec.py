"""What shared code may ask of the task `instances`."""

from dataclasses import replace

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import POLYGON, RLE, ROTATED
from pipeline.runtime.kinds.instances import INSTANCES
from pipeline.tasks.boxes.audit.fixes import make_auditor
from pipeline.tasks.boxes.spec import SPEC as BOXES
from pipeline.tasks.instances.decoder import Outlines
from pipeline.tasks.instances.drawing import instance_shapes
from pipeline.tasks.instances.evaluator import InstanceEvaluator
from pipeline.tasks.instances.metrics import gt_mask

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
    auditor=make_auditor(lambda truth, index: {"masks": gt_mask(truth, index), "areas": 1}),
)
