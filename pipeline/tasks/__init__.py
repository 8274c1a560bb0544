"""The built-in tasks: ordinary subclasses of Pipeline, which use only its public names."""

from ._anomaly.task import Anomaly
from ._classification.task import Classification
from ._detection.task import Detection
from ._image_task import ImageTask
from ._instances.task import Instances
from ._keypoints.task import Keypoints
from ._pyramid_task import PyramidTask
from ._rotated.task import RotatedBoxes
from ._segmentation.task import Segmentation
from ._tags.task import Tags
from ._zero_shot.task import ZeroShot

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
