"""What shared code may ask of the task `keypoints`."""

from dataclasses import replace

from pipeline.data.drafts import ShapeConverter
from pipeline.data.formats.shapes import KEYPOINT, SKELETON
from pipeline.runtime.kinds.keypoints import KEYPOINTS as KEYPOINTS_KIND
from pipeline.tasks.boxes.audit.fixes import make_auditor
from pipeline.tasks.boxes.spec import SPEC as BOXES
from pipeline.tasks.keypoints.decoder import Points
from pipeline.tasks.keypoints.drawing import keypoint_shapes
from pipeline.tasks.keypoints.evaluator import KeypointEvaluator, KeypointWriter

SPEC = replace(
    BOXES,
    name="keypoints",
    model_folder="keypoints",
    config="pose.yml",
    config_follows_format=False,
    dataset_scripts=("keypoints",),
    shapes={KEYPOINT, SKELETON},
    labels_noun="keypoints",
    kinds=(KEYPOINTS_KIND,),
    decoder=Points,
    evaluator=KeypointEvaluator,
    prediction_writer=KeypointWriter,
    to_shapes=ShapeConverter(KEYPOINT, keypoint_shapes),
    auditor=make_auditor(lambda truth, index: {"keypoints": truth.details["keypoints"][index]}),
)
