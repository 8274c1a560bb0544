"""Non-maximum suppression (NMS) within each class, for upright and for rotated boxes that come best first."""

from collections.abc import Callable

import cv2
import numpy as np

from .iou import rotated_iou

NMS_BLOCK = 128  # rotated boxes that are compared at once


def nms(class_ids: np.ndarray, boxes: np.ndarray, iou_threshold: float) -> np.ndarray:
    """Return the rows of the boxes whose IoU with no better kept box of their class exceeds the threshold."""
    xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    ranks = np.arange(len(boxes), 0, -1, dtype=np.float32)  # so that equal scores keep their order
    groups = (np.flatnonzero(class_ids == class_id) for class_id in np.unique(class_ids))
    kept = [  # as lists, since OpenCV before 4.5.4 takes no array of boxes
        rows[np.ravel(cv2.dnn.NMSBoxes(xywh[rows].tolist(), ranks[rows].tolist(), 0, iou_threshold))] for rows in groups
    ]
    return np.sort(np.concatenate([np.zeros(0, int), *kept]))


def rotated_nms(class_ids: np.ndarray, corners: np.ndarray, iou_threshold: float, max_kept: int) -> list[int]:
    """Return the rows that NMS keeps of rotated boxes, each of which is four x, y."""

    def suppresses(better: np.ndarray, worse: np.ndarray) -> np.ndarray:
        return rotated_iou(corners[better], corners[worse]) > iou_threshold

    return greedy_nms(class_ids, corners, suppresses, max_kept)


def greedy_nms(
    class_ids: np.ndarray,
    corners: np.ndarray,
    suppresses: Callable[[np.ndarray, np.ndarray], np.ndarray],
    max_kept: int,
) -> list[int]:
    """Return the rows that no better kept row suppresses.

    `suppresses(better, worse)` judges pairs of rows. It is asked only about boxes of one class whose bounds meet.
    """
    low, high = corners.min(1), corners.max(1)
    kept: list[int] = []
    for first in range(0, len(corners), NMS_BLOCK):
        block = np.arange(first, min(first + NMS_BLOCK, len(corners)))
        rivals = np.array([*kept, *block])
        meets = (low[rivals, None] < high[block]) & (high[rivals, None] > low[block])
        is_same_class = class_ids[rivals, None] == class_ids[block]
        conflicts = meets[..., 0] & meets[..., 1] & (rivals[:, None] < block) & is_same_class
        better, worse = conflicts.nonzero()
        conflicts[better, worse] = suppresses(rivals[better], block[worse])
        is_suppressed, conflicts_in_block = conflicts[: len(kept)].any(0), conflicts[len(kept) :]
        for index, row in enumerate(block.tolist()):
            if not is_suppressed[index]:
                kept.append(row)
                is_suppressed |= conflicts_in_block[index]
        if len(kept) >= max_kept:
            break
    return kept[:max_kept]
