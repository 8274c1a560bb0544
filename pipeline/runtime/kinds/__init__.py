"""Every kind of answer. A bundle's infer.py lists only those that it holds."""

from .anomaly import ANOMALY
from .boxes import BOXES
from .classes import CLASSES
from .custom import CUSTOM
from .instances import INSTANCES
from .masks import MASKS
from .points import POINTS
from .queries import QUERIES
from .raw import RAW
from .rotated import ROTATED
from .tags import TAGS

KINDS = [RAW, CUSTOM, CLASSES, BOXES, POINTS, MASKS, TAGS, ROTATED, INSTANCES, ANOMALY, QUERIES]
