"""The built-in tasks: ordinary subclasses of Pipeline, which use only its public names."""

from ._classification import Classification
from ._detection import Detection
from ._image_task import ImageTask
from ._keypoints import Keypoints
from ._pyramid_task import PyramidTask
from ._segmentation import Segmentation
from ._zero_shot import ZeroShot

__all__ = ["Classification", "Detection", "ImageTask", "Keypoints", "PyramidTask", "Segmentation", "ZeroShot"]
