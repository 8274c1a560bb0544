"""The decoding of each kind of answer. A bundle's infer.py holds only its own."""

from .anomaly import ANOMALY
from .boxes import BOXES
from .classes import CLASSES
from .custom import CUSTOM
from .instances import INSTANCES
from .keypoints import KEYPOINTS
from .masks import MASKS
from .queries import QUERIES
from .raw import RAW
from .rotated import ROTATED
from .tags import TAGS

KINDS = [RAW, CUSTOM, CLASSES, BOXES, KEYPOINTS, MASKS, TAGS, ROTATED, INSTANCES, ANOMALY, QUERIES]
