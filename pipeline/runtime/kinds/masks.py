"""A segmenter's answers: a class for each pixel, and each class's share of the photo."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..image import Frame, corner, scaled_size
from ..types import Answer, PostProcess
from .kind import Kind

STRIP_PIXELS = 2**20  # a mask is made in strips, to bound the memory


def cells_around(frame: Frame, axis: int, cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the photo's pixels along an axis: the cells on either side of it, and the share of the second."""
    scaled, pixels = scaled_size(frame.size, frame.spec), frame.size[axis]
    placed = (np.arange(pixels) + 0.5) * scaled[axis] / pixels + corner(scaled, frame.spec)[axis]
    at = (placed * cells / frame.input_size[axis] - 0.5).clip(0, cells - 1)
    return at.astype(int), (at.astype(int) + 1).clip(max=cells - 1), (at % 1).astype(np.float32)


def class_of_each_pixel(logits: np.ndarray, labels: list[int], frame: Frame) -> np.ndarray:
    """Each pixel gets the one of those classes whose logits, interpolated, are the highest there."""
    above, below, down = cells_around(frame, 0, logits.shape[1])
    left, right, across = cells_around(frame, 1, logits.shape[2])
    mask = np.zeros((len(down), len(across)), np.uint8)
    rows = max(STRIP_PIXELS // len(across), 1)
    for top in range(0, len(mask), rows):
        strip = slice(top, top + rows)
        first = above[strip][0]
        highest = np.full(mask[strip].shape, -np.inf, np.float32)
        for label in labels:
            cells = logits[label, first : below[strip][-1] + 1]
            wide = cells.take(left, 1) * (1 - across) + cells.take(right, 1) * across
            plane = np.diff(wide, axis=0, append=wide[-1:])[above[strip] - first]
            plane *= down[strip, None]
            plane += wide[above[strip] - first]
            np.copyto(mask[strip], label, where=plane > highest)
            np.maximum(highest, plane, out=highest)
    return mask


def decode_mask(outputs: Sequence[np.ndarray], frame: Frame, post: PostProcess) -> Answer:
    logits = outputs[0]
    leading = np.flatnonzero((logits == logits.max(0)).any((1, 2)))  # only a class that wins some cell competes
    mask = class_of_each_pixel(logits, leading.tolist(), frame)
    shares = np.array([np.count_nonzero(mask == label) for label in leading.tolist()]) / mask.size
    order = [row for row in np.argsort(-shares, kind="stable") if shares[row]]
    labels = [post["classes"][number] for number in leading[order]]
    return {"labels": labels, "scores": shares[order].tolist(), "mask": mask}


MASKS = Kind("masks", ("segmentation",), decode_mask, cpp="masks", object_fields=("scores",), pictures=("mask",))
