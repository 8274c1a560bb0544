"""The areas and the IoU of boxes. A box is x1, y1, x2, y2 along an array's last axis, and the other axes broadcast."""

import numpy as np


def box_intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the box that both cover. It has no area where they don't meet."""
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1)


def box_area(boxes: np.ndarray) -> np.ndarray:
    """Return the area in square pixels. A box whose corners are the wrong way round has none."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def box_iou(a: np.ndarray, b: np.ndarray, crowd: bool = False) -> np.ndarray:
    """Return the intersection over union or, where `a` marks a crowd, the share of `b` that lies inside it."""
    intersection = box_area(box_intersection(a, b))
    union = box_area(b) if crowd else box_area(a) + box_area(b) - intersection
    return intersection / np.maximum(union, 1e-12)


def rotated_area(corners: np.ndarray) -> np.ndarray:
    """Return the area of rotated boxes: four x, y along an array's last two axes, in their order around each."""
    along, across = corners[..., 1, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 0, :]
    return np.abs(along[..., 0] * across[..., 1] - along[..., 1] * across[..., 0])


def rotated_intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the area that both rotated boxes cover.

    Seen along the sides of `b`, that is the unit square. The area under each edge of `a`, within the square,
    has a closed form, so edges that touch or coincide are no special case.
    """
    along, across = (b[..., None, corner, :] - b[..., None, 0, :] for corner in (1, 3))
    area = along[..., 0] * across[..., 1] - along[..., 1] * across[..., 0]
    safe_area = np.where(area == 0, 1, area)
    offset = a - b[..., None, 0, :]
    x = (offset[..., 0] * across[..., 1] - offset[..., 1] * across[..., 0]) / safe_area
    y = (along[..., 0] * offset[..., 1] - along[..., 1] * offset[..., 0]) / safe_area
    next_x, next_y = x[..., [1, 2, 3, 0]], y[..., [1, 2, 3, 0]]
    left, right = x.clip(0, 1), next_x.clip(0, 1)
    slope = (next_y - y) / np.where(left == right, np.inf, next_x - x)
    heights = _mean_height(y + slope * (left - x), y + slope * (right - x))
    return np.abs(((right - left) * heights).sum(-1) * area[..., 0])


def _mean_height(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the mean height of a straight line from one height to another, clipped to between 0 and 1."""
    low, high = start.clip(0, 1), end.clip(0, 1)
    below = (high - low) * (high + low) / 2 + np.maximum(end, 1) - np.maximum(start, 1)
    is_level = np.abs(end - start) < 1e-9
    return np.where(is_level, low, below / np.where(is_level, 1, end - start))


def rotated_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the intersection over union of rotated boxes, each four x, y in their order around it."""
    intersection = rotated_intersection(a, b)
    return intersection / np.maximum(rotated_area(a) + rotated_area(b) - intersection, 1e-12)
