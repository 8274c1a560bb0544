"""The built-in tasks: ordinary subclasses of Pipeline, which use only its public names."""

from pipeline.tasks.anomaly.task import Anomaly
from pipeline.tasks.boxes.task import Detection
from pipeline.tasks.classes.task import Classification
from pipeline.tasks.image_task import ImageTask
from pipeline.tasks.instances.task import Instances
from pipeline.tasks.keypoints.task import Keypoints
from pipeline.tasks.masks.task import Segmentation
from pipeline.tasks.pyramid_task import PyramidTask
from pipeline.tasks.rotated.task import RotatedBoxes
from pipeline.tasks.tags.task import Tags
from pipeline.tasks.zero_shot.task import ZeroShot

__all__ = [
    "Anomaly",
    "Classification",
    "Detection",
    "ImageTask",
    "Instances",
    "Keypoints",
    "PyramidTask",
    "RotatedBoxes",
    "Segmentation",
    "Tags",
    "ZeroShot",
]
