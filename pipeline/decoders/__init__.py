"""Decoders say what a model's outputs mean. docs/task.md shows how to write one of your own."""

from ._anomaly import Heat
from ._boxes import Boxes
from ._classes import Binary, Classes
from ._decoder import Decoder, each_sample
from ._instances import Outlines
from ._masks import Masks
from ._points import Points, oks_sigmas
from ._queries import Queries
from ._rotated import Corners
from ._tags import TagScores

__all__ = [
    "Binary",
    "Boxes",
    "Classes",
    "Corners",
    "Decoder",
    "Heat",
    "Masks",
    "Outlines",
    "Points",
    "Queries",
    "TagScores",
    "each_sample",
    "oks_sigmas",
]
