"""A classifier's answers: the best classes, with their scores."""

import numpy as np

from ..image import Frame
from ..types import Answer, Arrays, PostProcess
from .kind import Kind


def class_scores(logits: np.ndarray, post: PostProcess) -> np.ndarray:
    """Return the softmax score of each class. A binary logit is moved so that its threshold lies at 0.5."""
    logits = logits.astype(np.float64).ravel()
    if post["task"] == "binary":
        logits = np.array([np.log(post["threshold"] / (1 - post["threshold"])), logits[0]])
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def decode_classes(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    scores = class_scores(outputs[0], post)
    best = np.argsort(-scores, kind="stable")[: post["top_k"]]
    return {"labels": [post["classes"][class_id] for class_id in best], "scores": scores[best].tolist()}


CLASSES = Kind("classes", ("classification", "binary"), decode_classes, object_fields=("scores",))
