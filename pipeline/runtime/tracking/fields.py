"""An answer's fields as the tracker takes them, and as they follow their objects."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

OBJECT_FIELDS = ("scores", "boxes", "keypoints", "corners", "masks", "areas")  # have an item for each label


def read_detections(answer: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not {"labels", "scores", "boxes"} <= answer.keys():
        raise ValueError(f"tracking needs labels, scores and boxes, but the answer has {list(answer)}")
    boxes, scores = np.asarray(answer["boxes"], float).reshape(-1, 4), np.asarray(answer["scores"], float)
    if not (len(boxes) == len(scores) == len(answer["labels"]) and np.isfinite(boxes.sum() + scores.sum())):
        raise ValueError("each object needs a label, a finite score, and a box of four finite numbers")
    return boxes, scores, np.array(answer["labels"], object)


class ObjectFields:
    """The fields of one video's answers that have an item for each object: those named, and those seen to have."""

    def __init__(self, named: Collection[str]) -> None:
        self._named = {*OBJECT_FIELDS, *named}
        self._lengths: dict[str, set[int]] = {}  # of each list so far, with -1 for any that wasn't the labels'

    def select(self, answer: Mapping[str, Any], rows: list[int]) -> dict[str, Any]:
        """Return the answer with only those rows of such fields. All other fields stay whole."""
        count, selected = len(answer["labels"]), dict(answer)
        for name, value in answer.items():
            if not (isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0):
                continue
            lengths = self._lengths.setdefault(name, set())
            lengths.add(len(value) if len(value) == count else -1)
            varies = len(lengths) > 1 and -1 not in lengths  # one length proves nothing: a size also has two items
            if len(value) == count and (varies or name in self._named):
                selected[name] = value[rows] if isinstance(value, np.ndarray) else [value[row] for row in rows]
        return selected
