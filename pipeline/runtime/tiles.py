"""Detection on overlapping tiles of a large photo. docs/manifest.md gives the steps."""

from collections.abc import Sequence

import numpy as np

from .iou import box_intersection, box_iou
from .thresholds import class_thresholds
from .types import Answer, PostProcess, Predict

EDGE_MARGIN = 0.02  # of a tile's size: a box that ends this near to its view's edge, or past it, is cut there
DUPLICATE_OVERLAP = 0.5  # past this, the boxes of two views show one object
CUT_PENALTY = 0.5  # what the score of a cut box is multiplied by
OUTWARDS = np.array([-1, -1, 1, 1])


def tile_spans(side: int, tile: int, overlap: float) -> list[tuple[int, int]]:
    """Return where the tiles start and end along one side of the photo."""
    length = min(tile, side)
    steps = int(np.ceil((side - length) / (length * (1 - overlap))))
    starts = [step * (side - length) // max(steps, 1) for step in range(steps + 1)]
    return [(start, start + length) for start in starts]


def tile_rectangles(size: Sequence[int], post: PostProcess) -> list[tuple[int, int, int, int]]:
    """Return overlapping rectangles, evenly spread over a photo, as x1, y1, x2, y2."""
    rows, columns = (tile_spans(side, tile, post["tile_overlap"]) for side, tile in zip(size, post["tile"]))
    return [(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns]


class TileDetections:
    """The boxes of all the views, a row for each, in the photo's pixels. View 0 is the whole photo, the rest tiles."""

    def __init__(self, views: np.ndarray, answers: Sequence[Answer], classes: list[str]) -> None:
        self.answers = answers
        self.tile_size = views[1, 2:] - views[1, :2]
        self.view = np.repeat(np.arange(len(answers)), [len(answer["labels"]) for answer in answers])
        self.class_ids = np.array([classes.index(label) for answer in answers for label in answer["labels"]], int)
        self.scores = np.array([score for answer in answers for score in answer["scores"]])
        self.bounds = views[self.view]  # the part of the photo that each box's view covers
        boxes = np.reshape([box for answer in answers for box in answer["boxes"]], (-1, 4))
        self.boxes = boxes + np.tile(self.bounds[:, :2], 2)
        at_edge = (self.bounds - self.boxes) * OUTWARDS <= EDGE_MARGIN * np.tile(self.tile_size, 2)
        self.cut = at_edge & (self.bounds != views[0])  # for each of a box's sides

    def penalised_scores(self) -> np.ndarray:
        return self.scores * np.where(self.cut.any(1), CUT_PENALTY, 1)

    def rank(self, overlap: float) -> np.ndarray:
        """Return the rows, most trusted first. An object small enough to lie whole in a tile is left to the tiles."""
        is_large = (self.boxes[:, 2:] - self.boxes[:, :2] > overlap * self.tile_size).any(1)
        rows = np.flatnonzero((self.view > 0) | is_large)
        trust = self.scores * np.where(self.cut.any(1) | (self.view == 0), CUT_PENALTY, 1)
        return rows[np.argsort(-trust[rows], kind="stable")]

    def find_duplicates(self, row: int, others: np.ndarray) -> np.ndarray:
        """Return the others that show the same object from another view, judged only by what both views see."""
        box = self.boxes[row]
        near = others[(self.boxes[others, :2] < box[2:]).all(1) & (self.boxes[others, 2:] > box[:2]).all(1)]
        shared_view = box_intersection(self.bounds[row], self.bounds[near])
        iou = box_iou(box_intersection(box, shared_view), box_intersection(self.boxes[near], shared_view))
        return near[(iou > DUPLICATE_OVERLAP) & (self.view[near] != self.view[row])]

    def extend_cut_sides(self, row: int, duplicates: np.ndarray) -> bool:
        """Replace a box's cut sides by those of duplicates that see further. Return whether any was replaced."""
        if not self.cut[row].any():
            return False
        has_grown = False
        for duplicate in duplicates[self.scores[duplicates] >= CUT_PENALTY**2 * self.scores[row]]:
            sides = self.cut[row] & ((self.bounds[duplicate] - self.bounds[row]) * OUTWARDS > 0)
            for values in (self.boxes, self.bounds, self.cut):
                values[row, sides] = values[duplicate, sides]
            has_grown |= bool(sides.any())
        return has_grown

    def absorb_duplicates(self, row: int, others: np.ndarray) -> np.ndarray:
        """Merge a box with its duplicates, for as long as that makes it grow. Return the other rows that are left."""
        while True:
            duplicates = self.find_duplicates(row, others)
            others = np.setdiff1d(others, duplicates, assume_unique=True)
            if not self.extend_cut_sides(row, duplicates):
                return others


def detect_on_tiles(whole: Answer, image: np.ndarray, predict: Predict, post: PostProcess) -> TileDetections | None:
    """Return the boxes of the whole photo and of each tile, or None if the photo doesn't need several tiles."""
    rectangles = tile_rectangles(image.shape, post) if "tile" in post else []
    if len(rectangles) < 2:
        return None
    answers = [whole, *(predict(image[y1:y2, x1:x2]) for x1, y1, x2, y2 in rectangles)]
    views = np.array([(0, 0, image.shape[1], image.shape[0]), *rectangles], float)
    return TileDetections(views, answers, post["classes"])


def merge_tile_predictions(whole: Answer, image: np.ndarray, predict: Predict, post: PostProcess) -> Answer:
    """Merge the answer for a whole photo with those that `predict` gives for its tiles, if it needs several."""
    detections = detect_on_tiles(whole, image, predict, post)
    if detections is None:
        return whole
    rows = detections.rank(post["tile_overlap"])
    kept = []
    for class_id in np.unique(detections.class_ids):
        rest = rows[detections.class_ids[rows] == class_id]
        while len(rest):
            kept.append(rest[0])
            rest = detections.absorb_duplicates(rest[0], rest[1:])
    scores = detections.penalised_scores()
    is_reported = scores >= class_thresholds(post)[detections.class_ids]
    best = sorted((row for row in kept if is_reported[row]), key=lambda row: (-scores[row], row))
    labels = [post["classes"][class_id] for class_id in detections.class_ids[best]]
    return {"labels": labels, "scores": scores[best].tolist(), "boxes": detections.boxes[best].tolist()}
