"""Every kind of answer. A bundle's infer.py lists only those that it holds."""

from .boxes import BOXES
from .classes import CLASSES
from .custom import CUSTOM
from .masks import MASKS
from .points import POINTS
from .raw import RAW

KINDS = [RAW, CUSTOM, CLASSES, BOXES, POINTS, MASKS]
