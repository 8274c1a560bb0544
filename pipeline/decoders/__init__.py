"""Decoders say what a model's outputs mean. docs/task.md shows how to write one of your own."""

from ._boxes import Boxes
from ._classes import Binary, Classes
from ._decoder import Decoder, each_sample
from ._masks import Masks
from ._points import Points, oks_sigmas

__all__ = ["Binary", "Boxes", "Classes", "Decoder", "Masks", "Points", "each_sample", "oks_sigmas"]
