from .anomaly.task import Anomaly as Anomaly
from .boxes.task import Detection as Detection
from .classes.task import Classification as Classification
from .instances.task import Instances as Instances
from .keypoints.task import Keypoints as Keypoints
from .masks.task import Segmentation as Segmentation
from .rotated.task import RotatedBoxes as RotatedBoxes
from .tags.task import Tags as Tags
from .zero_shot.task import ZeroShot as ZeroShot

__all__: list[str]
