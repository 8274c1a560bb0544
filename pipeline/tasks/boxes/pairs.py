"""All the boxes of a test set as flat arrays, and the pairs of them that share an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.geometry import box_iou
from pipeline.types import Prediction, Truth


@dataclass
class Boxes:
    image: np.ndarray
    label: np.ndarray  # a place in the list of classes, or -1
    corners: np.ndarray

    @classmethod
    def of(cls, records: Sequence[Truth] | Sequence[Prediction], classes: Sequence[str]) -> "Boxes":
        numbers = {name: number for number, name in enumerate(classes)}
        return cls(
            np.repeat(np.arange(len(records)), [len(record.labels) for record in records]),
            np.array([numbers.get(name, -1) for record in records for name in record.labels], int),
            np.concatenate([np.reshape(record.boxes, (-1, 4)) for record in records], dtype=float),  # type: ignore[arg-type]
        )


def joined(parts: Any) -> np.ndarray:
    return np.concatenate(list(parts))


def overlapping(a: Boxes, b: Boxes, least: float, share_of_b: bool = False) -> tuple[np.ndarray, ...]:
    """Rows of `a`, rows of `b` and their IoU (or the share of b's box inside a's), where that is at least `least`."""
    starts = np.searchsorted(b.image, a.image)
    counts = np.searchsorted(b.image, a.image, "right") - starts
    found = []
    for rows in np.array_split(np.arange(len(a.image)), counts.sum() // 200_000 + 1):  # to bound the memory
        left = np.repeat(rows, counts[rows])
        right = np.arange(len(left)) + np.repeat(starts[rows] - np.cumsum(counts[rows]) + counts[rows], counts[rows])
        overlap = box_iou(a.corners[left], b.corners[right], crowd=share_of_b)
        close = overlap >= least
        found.append((left[close], right[close], overlap[close]))
    return tuple(map(joined, zip(*found, strict=True)))
