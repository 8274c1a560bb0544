"""One answer from several views' boxes. What all views see scores high, and its edges are their average."""

from collections.abc import Sequence

import numpy as np

from pipeline.geometry import box_iou
from pipeline.types import Answer

SAME_OBJECT = 0.55  # IoU
MOST_OBJECTS = 300


def combined(views: Sequence[tuple[Answer, bool]], size: Sequence[int]) -> Answer:
    """An object's further fields, such as its mask, are those of its best view that is not mirrored."""
    answers = [answer for answer, _ in views]
    labels = np.array([label for answer in answers for label in answer["labels"]], object)
    scores = np.concatenate([answer["scores"] for answer in answers])
    boxes = np.concatenate([_unmirrored(answer, is_mirrored, size[1]) for answer, is_mirrored in views])
    view_of = np.repeat(np.arange(len(views)), [len(answer["labels"]) for answer in answers])
    further = [name for name in answers[0] if name not in ("labels", "scores", "boxes")]
    items = {name: [item for answer in answers for item in answer[name]] for name in further}
    is_plain = ~np.array([is_mirrored for _, is_mirrored in views])[view_of]
    objects = []
    for rows in _same_objects(labels, scores, boxes, view_of):
        if further and not is_plain[rows].any():
            continue
        box = np.average(boxes[rows], 0, scores[rows])
        own = {"labels": labels[rows[0]], "scores": scores[rows].sum() / len(views), "boxes": box.tolist()}
        best_plain = rows[(scores[rows] * is_plain[rows]).argmax()]
        objects.append(own | {name: items[name][best_plain] for name in further})
    objects.sort(key=lambda own: -own["scores"])
    return {name: [own[name] for own in objects[:MOST_OBJECTS]] for name in answers[0]}


def _unmirrored(answer: Answer, is_mirrored: bool, width: int) -> np.ndarray:
    boxes = np.reshape(answer["boxes"], (-1, 4))
    return boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0] if is_mirrored else boxes


def _same_objects(labels: np.ndarray, scores: np.ndarray, boxes: np.ndarray, view_of: np.ndarray) -> list[np.ndarray]:
    """Groups of rows, with at most one from each view. The best box that is left starts each."""
    overlaps = box_iou(boxes[:, None], boxes[None]) * np.equal.outer(labels, labels)
    is_free, groups = np.ones(len(boxes), bool), []
    for first in np.argsort(-scores, kind="stable"):
        if not is_free[first]:
            continue
        near = np.flatnonzero(is_free & (overlaps[first] >= SAME_OBJECT) & (view_of != view_of[first]))
        near = near[np.argsort(-scores[near] * overlaps[first, near], kind="stable")]
        groups.append(np.append(first, near[np.unique(view_of[near], return_index=True)[1]]))
        is_free[groups[-1]] = False
    return groups
