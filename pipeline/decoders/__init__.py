"""Decoders say what a model's outputs mean. docs/task.md shows how to write one of your own."""

from ._boxes import Boxes
from ._classes import Binary, Classes
from ._decoder import Decoder, each_sample

__all__ = ["Binary", "Boxes", "Classes", "Decoder", "each_sample"]
