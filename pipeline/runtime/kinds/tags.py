"""Any number of tags for a photo, each with a threshold of its own."""

import numpy as np

from ..image import Frame
from ..types import Answer, Arrays, PostProcess
from .kind import Kind, sigmoid


def decode_tags(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    scores = sigmoid(outputs[0].ravel())
    names = post["classes"]
    passed = [tag for tag in np.argsort(-scores, kind="stable") if scores[tag] >= post["thresholds"][tag]]
    labels = [names[tag] for tag in passed]
    return {"labels": labels, "scores": scores[passed].tolist(), "all_scores": dict(zip(names, scores.tolist()))}


TAGS = Kind("tags", ("tags",), decode_tags, object_fields=("scores",))
