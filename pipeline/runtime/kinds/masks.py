"""A segmenter's answers: a class for each pixel, and each class's share of the photo."""

import numpy as np

from ..image import Frame, scaled_size, top_left_offset
from ..types import Answer, Arrays, PostProcess
from .kind import Kind

STRIP_PIXELS = 2**20  # a mask is made in strips, to bound the memory


def bilinear_weights(frame: Frame, axis: int, cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each of the photo's pixels along an axis, the cells on either side and the second one's weight."""
    scaled, pixels = scaled_size(frame.size, frame.spec), frame.size[axis]
    placed = (np.arange(pixels) + 0.5) * scaled[axis] / pixels + top_left_offset(scaled, frame.spec)[axis]
    positions = (placed * cells / frame.input_size[axis] - 0.5).clip(0, cells - 1)
    return positions.astype(int), (positions.astype(int) + 1).clip(max=cells - 1), (positions % 1).astype(np.float32)


def upsample_argmax(logits: np.ndarray, class_ids: list[int], frame: Frame) -> np.ndarray:
    """Return, for each of the photo's pixels, the one of those classes whose interpolated logit is the highest."""
    above, below, down = bilinear_weights(frame, 0, logits.shape[1])
    left, right, across = bilinear_weights(frame, 1, logits.shape[2])
    mask = np.zeros((len(down), len(across)), np.uint8)
    rows = max(STRIP_PIXELS // len(across), 1)
    for top in range(0, len(mask), rows):
        strip = slice(top, top + rows)
        first = above[strip][0]
        highest = np.full(mask[strip].shape, -np.inf, np.float32)
        for class_id in class_ids:
            cells = logits[class_id, first : below[strip][-1] + 1]
            wide = cells.take(left, 1) * (1 - across) + cells.take(right, 1) * across
            plane = np.diff(wide, axis=0, append=wide[-1:])[above[strip] - first]
            plane *= down[strip, None]
            plane += wide[above[strip] - first]
            np.copyto(mask[strip], class_id, where=plane > highest)
            np.maximum(highest, plane, out=highest)
    return mask


def decode_masks(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    logits = outputs[0]
    competing = np.flatnonzero((logits == logits.max(0)).any((1, 2)))  # only a class that wins some cell competes
    mask = upsample_argmax(logits, competing.tolist(), frame)
    shares = np.array([np.count_nonzero(mask == class_id) for class_id in competing.tolist()]) / mask.size
    order = [row for row in np.argsort(-shares, kind="stable") if shares[row]]
    labels = [post["classes"][class_id] for class_id in competing[order]]
    return {"labels": labels, "scores": shares[order].tolist(), "mask": mask}


MASKS = Kind("masks", ("segmentation",), decode_masks, object_fields=("scores",), image_fields=("mask",))
