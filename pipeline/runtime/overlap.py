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


def rotated_area(corners: np.ndarray) -> np.ndarray:
    """A rotated box is four x, y along an array's last two axes, in their order around it."""
    along, across = corners[..., 1, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 0, :]
    return np.abs(along[..., 0] * across[..., 1] - along[..., 1] * across[..., 0])


def rotated_intersection(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The area that both cover.

    Seen along the sides of `other`, that is the unit square. The area under each edge of `one`, within the square,
    has a closed form, so edges that touch or coincide are no special case.
    """
    along, across = (other[..., None, corner, :] - other[..., None, 0, :] for corner in (1, 3))
    area = along[..., 0] * across[..., 1] - along[..., 1] * across[..., 0]
    safe_area, offset = np.where(area == 0, 1, area), one - other[..., None, 0, :]
    x = (offset[..., 0] * across[..., 1] - offset[..., 1] * across[..., 0]) / safe_area
    y = (along[..., 0] * offset[..., 1] - along[..., 1] * offset[..., 0]) / safe_area
    next_x, next_y = x[..., [1, 2, 3, 0]], y[..., [1, 2, 3, 0]]
    left, right = x.clip(0, 1), next_x.clip(0, 1)
    slope = (next_y - y) / np.where(left == right, np.inf, next_x - x)
    heights = _mean_height(y + slope * (left - x), y + slope * (right - x))
    return np.abs(((right - left) * heights).sum(-1) * area[..., 0])


def _mean_height(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Of a straight line from one height to another, held between 0 and 1."""
    low, high = start.clip(0, 1), end.clip(0, 1)
    below = (high - low) * (high + low) / 2 + np.maximum(end, 1) - np.maximum(start, 1)
    is_level = np.abs(end - start) < 1e-9
    return np.where(is_level, low, below / np.where(is_level, 1, end - start))


def rotated_iou(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Intersection over union of rotated boxes, each four x, y in their order around it. Other axes broadcast."""
    shared = rotated_intersection(one, other)
    return shared / np.maximum(rotated_area(one) + rotated_area(other) - shared, 1e-12)
