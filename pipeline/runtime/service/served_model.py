"""What the service needs of a model, whether that is a bundle or not."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..model import Model


class ServedModel(NamedTuple):
    # Takes BGR pixels, and a least score in place of the model's own, if it has thresholds.
    predict: Callable[[np.ndarray, "float | None"], Mapping[str, Any]]
    classes: Sequence[str]
    points: Sequence[str]
    thresholds: Mapping[str, float]  # of each class, if it gives boxes or tags
    has_boxes: "bool | None"  # None for a user's decoder, whose answers will show
    object_fields: Collection[str] = ()  # of that decoder


def serve_bundle(bundle: Model) -> ServedModel:
    def predict(bgr: np.ndarray, threshold: float | None) -> Mapping[str, Any]:
        return (bundle if threshold is None else bundle.at_threshold(threshold))(bgr, bgr=True)

    return ServedModel(
        predict,
        bundle.post.get("classes", getattr(bundle.decoder, "classes", ())),
        bundle.post.get("points", ()),
        bundle.thresholds,
        None if bundle.decoder else "boxes" in bundle.kind.object_fields,
        getattr(bundle.decoder, "object_fields", ()),
    )


def verdict_of(answer: Mapping[str, Any]) -> str:
    """Return an answer with no boxes in a few words: its best class, or all its tags, or all that its mask shows."""
    if answer.get("unusable"):
        return f"unusable: {answer['unusable']}"
    labels = [str(label) for label in answer.get("labels", ())]
    has_several = "all_scores" in answer or "mask" in answer
    return ", ".join(sorted(labels) if has_several else labels[:1]) or "nothing"
