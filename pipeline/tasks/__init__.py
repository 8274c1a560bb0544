"""The built-in tasks: ordinary subclasses of Pipeline, which use only its public names."""

from ._classification.task import Classification
from ._detection.task import Detection
from ._image_task import ImageTask
from ._keypoints.task import Keypoints
from ._pyramid_task import PyramidTask
from ._segmentation.task import Segmentation
from ._zero_shot.task import ZeroShot

__all__ = ["Classification", "Detection", "ImageTask", "Keypoints", "PyramidTask", "Segmentation", "ZeroShot"]
