"""How boxes overlap. A box is x1, y1, x2, y2 along an array's last axis, and the other axes broadcast."""

from __future__ import annotations

import numpy as np


def box_intersection(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The box that both cover. It has no area where they don't meet."""
    start = np.maximum(one[..., :2], other[..., :2])
    end = np.minimum(one[..., 2:], other[..., 2:])
    return np.concatenate([start, end], -1)


def box_area(boxes: np.ndarray) -> np.ndarray:
    """In square pixels. A box whose corners are the wrong way round has none."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def box_iou(one: np.ndarray, other: np.ndarray, crowd: bool = False) -> np.ndarray:
    """Intersection over union or, where `one` marks a crowd, the share of `other` that lies inside it."""
    shared = box_area(box_intersection(one, other))
    whole = box_area(other) if crowd else box_area(one) + box_area(other) - shared
    return shared / np.maximum(whole, 1e-12)
