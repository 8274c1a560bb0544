"""The built-in tasks: ordinary subclasses of Pipeline, open to further subclassing."""

from ._classification import Classification
from ._detection import Detection
from ._zero_shot import ZeroShot

__all__ = ["Classification", "Detection", "ZeroShot"]
