"""Decoders say what a model's outputs mean. docs/task.md shows how to write one of your own."""

from pipeline.tasks.anomaly.decoder import Heat
from pipeline.tasks.boxes.decoder import Boxes, Queries
from pipeline.tasks.classes.decoder import Binary, Classes
from pipeline.tasks.instances.decoder import Outlines
from pipeline.tasks.keypoints.decoder import Points
from pipeline.tasks.masks.decoder import Masks
from pipeline.tasks.rotated.decoder import Corners
from pipeline.tasks.tags.decoder import TagScores

__all__ = ["Binary", "Boxes", "Classes", "Corners", "Heat", "Masks", "Outlines", "Points", "Queries", "TagScores"]
