"""Any number of tags for a photo, each with a threshold of its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..image import Frame
from ..types import Answer, PostProcess
from .kind import Kind, sigmoid


def decode_tags(outputs: Sequence[np.ndarray], frame: Frame, post: PostProcess) -> Answer:
    scores, names = sigmoid(outputs[0].ravel()), post["classes"]
    passed = [number for number in np.argsort(-scores, kind="stable") if scores[number] >= post["thresholds"][number]]
    labels = [names[number] for number in passed]
    return {"labels": labels, "scores": scores[passed].tolist(), "all_scores": dict(zip(names, scores.tolist()))}


TAGS = Kind("tags", ("tags",), decode_tags, cpp="tags", object_fields=("scores",))
