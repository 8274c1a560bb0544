"""Tracing a painted mask as polygons that cover exactly its pixels."""

from collections.abc import Sequence

import cv2
import numpy as np


def trace_pixels(mask: np.ndarray, corner: Sequence[int] = (0, 0)) -> list[np.ndarray]:
    """Return the (N, 2) vertices of each piece. They follow the pixels' edges, with a cut to each hole.

    `corner` is where the mask's first pixel lies in the photo.
    """
    pixels = mask.astype(np.uint8)
    x, y, width, height = cv2.boundingRect(pixels)
    if not width:
        return []
    # OpenCV traces the centres of pixels. At twice the size, each of those rounds to a corner of the mask's own.
    doubled = pixels[y : y + height, x : x + width].repeat(2, 0).repeat(2, 1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    origin = np.add([x, y], corner)
    rings = [_drop_repeats((contour[:, 0] + 1) // 2 + origin) for contour in contours]
    parents = hierarchy[0, :, 3].tolist()
    pieces = {number: ring for number, ring in enumerate(rings) if parents[number] < 0}
    for hole, parent in zip(rings, parents):
        if parent >= 0:
            pieces[parent] = _cut_to_hole(pieces[parent], hole)
    return list(pieces.values())


def _drop_repeats(ring: np.ndarray) -> np.ndarray:
    return np.asarray(ring[(ring != np.roll(ring, 1, 0)).any(1)])


def _cut_to_hole(polygon: np.ndarray, hole: np.ndarray) -> np.ndarray:
    start = int(np.abs(polygon - hole[0]).sum(1).argmin())
    return np.concatenate([polygon[: start + 1], hole, hole[:1], polygon[start:]])
