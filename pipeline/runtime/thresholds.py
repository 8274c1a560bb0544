"""A detector's score threshold for each class."""

import numpy as np

from .types import PostProcess


def class_thresholds(post: PostProcess) -> np.ndarray:
    """Return the fitted `thresholds`, or else the `score_threshold` that a user has set in their place."""
    if "thresholds" in post and post["score_threshold"] == post["fitted_threshold"]:
        return np.array(post["thresholds"])
    return np.full(len(post["classes"]), post["score_threshold"])
