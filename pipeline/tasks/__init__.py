"""The built-in tasks: ordinary subclasses of Pipeline, which use only its public names."""

from ._classification import Classification
from ._detection import Detection
from ._image_task import ImageTask
from ._zero_shot import ZeroShot

__all__ = ["Classification", "Detection", "ImageTask", "ZeroShot"]
