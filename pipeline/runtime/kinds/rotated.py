"""Rotated boxes, best first. docs/manifest.md gives the steps."""

import numpy as np

from ..image import Frame
from ..iou import rotated_area, rotated_intersection
from ..nms import greedy_nms, rotated_nms
from ..thresholds import class_thresholds
from ..tiles import DUPLICATE_OVERLAP, detect_on_tiles
from ..types import Answer, Arrays, PostProcess, Predict
from .boxes import Candidates, candidates_from_maps, top_candidates
from .kind import Kind

UNIT_SQUARE = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2  # its corners, clockwise from the top left
MAX_LOG_FACTOR = 8.0  # so that no factor overflows


def decode_corners(candidates: Candidates, maps: Arrays) -> np.ndarray:
    """Return each candidate's corners in the input's pixels.

    Its cell holds a logarithm of size, and two complex numbers: stretch and square.
    """
    values = np.zeros((len(candidates.cells), 5))
    for level, output in enumerate(maps):
        on_level = candidates.cells[:, 0] == level
        values[on_level] = output[:, candidates.cells[on_level, 1], candidates.cells[on_level, 2]].T
    stretch, square = values[:, 1] + 1j * values[:, 2], values[:, 3] + 1j * values[:, 4]
    rotation = np.exp(1j * np.angle(square + stretch**2) / 4)
    aspect = np.exp((stretch / rotation**2).real.clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR) / 2)[:, None]
    start, end = candidates.boxes[:, :2], candidates.boxes[:, 2:]
    size = np.sqrt((end - start).prod(1)) * np.exp(values[:, 0].clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR))
    offsets = (UNIT_SQUARE.real * aspect + 1j * UNIT_SQUARE.imag / aspect) * (size * rotation)[:, None]
    return (start + end)[:, None] / 2 + np.stack([offsets.real, offsets.imag], 2)


def _rotated_answer(class_ids: np.ndarray, scores: np.ndarray, corners: np.ndarray, post: PostProcess) -> Answer:
    boxes = np.hstack([corners.min(1), corners.max(1)])
    labels = [post["classes"][class_id] for class_id in class_ids]
    return {"labels": labels, "scores": scores.tolist(), "boxes": boxes.tolist(), "corners": corners.tolist()}


def decode_rotated(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    candidates, _ = top_candidates(candidates_from_maps(outputs, post), frame, post)
    corners = frame.to_photo(decode_corners(candidates, outputs[len(post["strides"]) :]))
    kept = rotated_nms(candidates.class_ids, corners, post["nms_iou"], post["max_detections"])
    return _rotated_answer(candidates.class_ids[kept], candidates.scores[kept], corners[kept], post)


def merge_rotated_tile_predictions(whole: Answer, image: np.ndarray, predict: Predict, post: PostProcess) -> Answer:
    """Merge a photo's answer with its tiles'. Rotated boxes can't be pieced together, so the most trusted stays."""
    detections = detect_on_tiles(whole, image, predict, post)
    if detections is None:
        return whole
    rows = detections.rank(post["tile_overlap"])
    corners = np.reshape([box for answer in detections.answers for box in answer["corners"]], (-1, 4, 2))
    corners = (corners + detections.bounds[:, None, :2])[rows]
    class_ids, scores, views = detections.class_ids[rows], detections.penalised_scores()[rows], detections.view[rows]
    areas = rotated_area(corners)

    def is_duplicate(better: np.ndarray, worse: np.ndarray) -> np.ndarray:
        shared = rotated_intersection(corners[better], corners[worse])
        return (views[better] != views[worse]) & (shared > DUPLICATE_OVERLAP * np.minimum(areas[better], areas[worse]))

    kept = greedy_nms(class_ids, corners, is_duplicate, len(rows))
    is_reported = scores >= class_thresholds(post)[class_ids]
    best = sorted((row for row in kept if is_reported[row]), key=lambda row: -scores[row])
    return _rotated_answer(class_ids[best], scores[best], corners[best], post)


ROTATED = Kind(
    "rotated",
    ("rotated_boxes",),
    decode_rotated,
    object_fields=("scores", "boxes", "corners"),
    merge_tile_predictions=merge_rotated_tile_predictions,
)
