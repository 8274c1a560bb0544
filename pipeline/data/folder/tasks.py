"""The tasks that --task names, and the shapes that each can learn from."""

from collections.abc import Collection
from typing import NamedTuple

from pipeline.data.formats.shapes import AREAS, POINT, POLYGON, ROTATED, RUNS, SKELETON, TAG


class Task(NamedTuple):
    shapes: Collection[str]
    config: str  # the shipped one; '' if each format has its own
    labels: str  # what they are called in messages


TASKS = {
    "boxes": Task(AREAS, "", "labels"),
    "masks": Task({POLYGON, ROTATED, RUNS}, "segment", "outlines"),
    "keypoints": Task({POINT, SKELETON}, "pose", "keypoints"),
    "classes": Task({TAG}, "imagefolder", "tags"),
    "instances": Task({POLYGON, ROTATED, RUNS}, "instances", "outlines"),
    "rotated": Task({POLYGON, ROTATED, RUNS}, "rotated", "outlines"),
    "tags": Task({TAG, *AREAS}, "tags", "labels"),
    "anomaly": Task((), "anomaly", "good parts"),
}
