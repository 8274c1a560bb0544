"""Every built-in task, and the ways to look one up."""

from easydict import EasyDict

from pipeline.tasks.anomaly.spec import SPEC as ANOMALY
from pipeline.tasks.boxes.spec import SPEC as BOXES
from pipeline.tasks.classes.spec import SPEC as CLASSES
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.evaluator import Evaluator
from pipeline.tasks.instances.spec import SPEC as INSTANCES
from pipeline.tasks.keypoints.spec import SPEC as KEYPOINTS
from pipeline.tasks.masks.spec import SPEC as MASKS
from pipeline.tasks.rotated.spec import SPEC as ROTATED
from pipeline.tasks.spec import TaskSpec
from pipeline.tasks.tags.spec import SPEC as TAGS
from pipeline.types import PostProcess

# In the order in which messages offer them.
TASKS = {spec.name: spec for spec in (BOXES, MASKS, KEYPOINTS, CLASSES, INSTANCES, ROTATED, TAGS, ANOMALY)}


def spec_for_decoder(decoder: Decoder | None) -> TaskSpec | None:
    """Return the task whose answers the decoder gives, or None for a user's own decoder."""
    specs = {spec.decoder: spec for spec in TASKS.values()}
    return next((specs[base] for base in type(decoder).__mro__ if base in specs), None)


def spec_for_manifest(post: PostProcess) -> TaskSpec | None:
    """Return the task whose answers a bundle gives, or None for raw outputs and a user's own decoder."""
    return next((spec for spec in TASKS.values() if spec.decodes(post)), None)


def evaluator_for(decoder: Decoder, cfg: EasyDict) -> Evaluator[Decoder]:
    """Return the evaluator of the decoder's task, or the base one for a user's own decoder."""
    spec = spec_for_decoder(decoder)
    return (spec.evaluator if spec else Evaluator)(decoder, cfg)
