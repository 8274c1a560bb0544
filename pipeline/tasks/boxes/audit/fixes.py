"""A photo's labelled objects with their faults put right, as an answer that a draft can be written from."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.tasks.boxes.audit.planting import BAD_BOX, MISSING, WRONG_CLASS
from pipeline.types import Prediction, Truth


def corrected(row: Mapping[str, Any], faults: Sequence[Mapping[str, Any]], classes: Sequence[str]) -> dict[str, Any]:
    """Crowd regions, and regions to ignore, are left out, since a draft can't mark them as such."""
    truth, answer = row["truth"], row["prediction"]
    objects = {
        place: _labelled(truth, place)
        for place, label in enumerate(truth.labels)
        if label in classes and not truth.detail("crowd")[place]
    }
    added = []
    for fault in faults:
        if fault["kind"] == MISSING:
            added.append(_answered(answer, fault["answer"]))
        elif fault["kind"] == BAD_BOX:
            objects[fault["object"]] = _answered(answer, fault["answer"])
        elif fault["kind"] == WRONG_CLASS:
            objects[fault["object"]]["labels"] = fault["suggestion"]
        else:
            del objects[fault["object"]]
    fields = [name for name in answer.to_json() if name not in ("file", "scores")]
    return {name: [own[name] for own in [*objects.values(), *added]] for name in fields}


def _labelled(truth: Truth, place: int) -> dict[str, Any]:
    own: dict[str, Any] = {
        name: truth.details[name][place] for name in ("keypoints", "corners") if name in truth.details
    }
    if "masks" in truth.details:
        own |= {"masks": {"size": list(truth.size), "counts": str(truth.details["masks"][place])}, "areas": 1}
    return own | {"labels": truth.labels[place], "boxes": truth.boxes[place].tolist()}


def _answered(answer: Prediction, place: int) -> dict[str, Any]:
    return {name: items[place] for name, items in answer.to_json().items() if name != "file"}
