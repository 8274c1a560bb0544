"""Weighted boxes fusion of an image's views: what all views see scores high, and its edges are their average."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pipeline.geometry import box_iou
from pipeline.tasks.spec import View
from pipeline.types import Answer

FUSION_IOU = 0.55
MAX_OBJECTS = 300


def fuse_boxes(views: Sequence[View], size: Sequence[int]) -> Answer:
    """Fuse the views' boxes. An object's other fields, such as its mask, come from its best unmirrored view."""
    answers: list[Any] = [answer for answer, _ in views]
    labels = np.array([label for answer in answers for label in answer["labels"]], object)
    scores = np.concatenate([answer["scores"] for answer in answers])
    boxes = np.concatenate([_unmirror(answer, is_mirrored, size[1]) for answer, is_mirrored in views])
    view_ids = np.repeat(np.arange(len(views)), [len(answer["labels"]) for answer in answers])
    is_unmirrored = ~np.array([is_mirrored for _, is_mirrored in views])[view_ids]
    extra_fields = [name for name in answers[0] if name not in ("labels", "scores", "boxes")]
    columns = {name: [item for answer in answers for item in answer[name]] for name in extra_fields}
    objects = []
    for rows in _cluster(labels, scores, boxes, view_ids):
        if extra_fields and not is_unmirrored[rows].any():
            continue
        box = np.average(boxes[rows], axis=0, weights=scores[rows])
        fused = {"labels": labels[rows[0]], "scores": scores[rows].sum() / len(views), "boxes": box.tolist()}
        best_unmirrored = rows[(scores[rows] * is_unmirrored[rows]).argmax()]
        objects.append(fused | {name: column[best_unmirrored] for name, column in columns.items()})
    objects.sort(key=lambda fused: -fused["scores"])
    return cast(Answer, {name: [fused[name] for fused in objects[:MAX_OBJECTS]] for name in answers[0]})


def _unmirror(answer: Answer, is_mirrored: bool, width: int) -> np.ndarray:
    boxes = np.reshape(answer["boxes"], (-1, 4))
    return boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0] if is_mirrored else boxes


def _cluster(labels: np.ndarray, scores: np.ndarray, boxes: np.ndarray, view_ids: np.ndarray) -> list[np.ndarray]:
    """Group the rows by object, with at most one from each view. The best box that is left starts each group."""
    iou = box_iou(boxes[:, None], boxes[None]) * np.equal.outer(labels, labels)
    is_free, clusters = np.ones(len(boxes), bool), []
    for first in np.argsort(-scores, kind="stable"):
        if not is_free[first]:
            continue
        near = np.flatnonzero(is_free & (iou[first] >= FUSION_IOU) & (view_ids != view_ids[first]))
        near = near[np.argsort(-scores[near] * iou[first, near], kind="stable")]
        clusters.append(np.append(first, near[np.unique(view_ids[near], return_index=True)[1]]))
        is_free[clusters[-1]] = False
    return clusters
