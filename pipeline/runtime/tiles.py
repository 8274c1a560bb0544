"""Detection on overlapping tiles of a large photo. docs/manifest.md gives the steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .overlap import box_intersection, box_iou
from .types import Answer, PostProcess

SEAM = 0.02  # of a tile's size: a box that ends this near to its view's edge, or past it, is cut there
SAME_OBJECT = 0.5  # the IoU past which two views' boxes are twins
DOUBTFUL = 0.5  # what the score of a cut box is multiplied by
OUTWARDS = np.array([-1, -1, 1, 1])


def tile_spans(side: int, tile: int, overlap: float) -> list[tuple[int, int]]:
    """Where the tiles start and end along one side of the photo."""
    length = min(tile, side)
    steps = int(np.ceil((side - length) / (length * (1 - overlap))))
    starts = [step * (side - length) // max(steps, 1) for step in range(steps + 1)]
    return [(start, start + length) for start in starts]


def tiles(size: Sequence[int], post: PostProcess) -> list[tuple[int, int, int, int]]:
    """Overlapping rectangles, evenly spread over a photo, as x1, y1, x2, y2."""
    down, across = (tile_spans(side, tile, post["tile_overlap"]) for side, tile in zip(size, post["tile"]))
    return [(x1, y1, x2, y2) for y1, y2 in down for x1, x2 in across]


class Pieces:
    """The boxes of all the views, in the photo's pixels. View 0 is the whole photo, and the others are tiles."""

    def __init__(self, views: np.ndarray, answers: Sequence[Answer], classes: list[str]) -> None:
        self.tile_size = views[1, 2:] - views[1, :2]
        self.view = np.repeat(np.arange(len(answers)), [len(answer["labels"]) for answer in answers])
        self.labels = np.array([classes.index(label) for answer in answers for label in answer["labels"]], int)
        self.scores = np.array([score for answer in answers for score in answer["scores"]])
        self.seen = views[self.view]  # the part of the photo that each box's view covers
        boxes = np.reshape([box for answer in answers for box in answer["boxes"]], (-1, 4))
        self.boxes = boxes + np.tile(self.seen[:, :2], 2)
        at_edge = (self.seen - self.boxes) * OUTWARDS <= SEAM * np.tile(self.tile_size, 2)
        self.cut = at_edge & (self.seen != views[0])  # for each of a box's sides

    def ranked(self, overlap: float) -> np.ndarray:
        """The rows, most trusted first. An object small enough to lie whole in a tile is left to the tiles."""
        is_large = (self.boxes[:, 2:] - self.boxes[:, :2] > overlap * self.tile_size).any(1)
        rows = np.flatnonzero((self.view > 0) | is_large)
        trust = self.scores * np.where(self.cut.any(1) | (self.view == 0), DOUBTFUL, 1)
        return rows[np.argsort(-trust[rows], kind="stable")]

    def twins(self, own: int, others: np.ndarray) -> np.ndarray:
        """Those that show the same object from another view, judged only by what both views see."""
        box = self.boxes[own]
        near = others[(self.boxes[others, :2] < box[2:]).all(1) & (self.boxes[others, 2:] > box[:2]).all(1)]
        both = box_intersection(self.seen[own], self.seen[near])
        overlap = box_iou(box_intersection(box, both), box_intersection(self.boxes[near], both))
        return near[(overlap > SAME_OBJECT) & (self.view[near] != self.view[own])]

    def grow(self, own: int, twins: np.ndarray) -> bool:
        """Where a box is cut, it takes the side of a twin that sees further. Returns whether it took any."""
        if not self.cut[own].any():
            return False
        grown = False
        for twin in twins[self.scores[twins] >= DOUBTFUL**2 * self.scores[own]]:
            sides = self.cut[own] & ((self.seen[twin] - self.seen[own]) * OUTWARDS > 0)
            for values in (self.boxes, self.seen, self.cut):
                values[own, sides] = values[twin, sides]
            grown |= bool(sides.any())
        return grown

    def absorb(self, own: int, others: np.ndarray) -> np.ndarray:
        """Lets a box take in its twins, for as long as that makes it grow. Returns the rows that are left."""
        while True:
            twins = self.twins(own, others)
            others = np.setdiff1d(others, twins, assume_unique=True)
            if not self.grow(own, twins):
                return others


def with_tiles(whole: Answer, image: np.ndarray, look: Callable[[np.ndarray], Answer], post: PostProcess) -> Answer:
    """Joins the answer for a whole photo with those that `look` gives for its tiles, if it needs several."""
    parts = tiles(image.shape, post) if "tile" in post else []
    if len(parts) < 2:
        return whole
    answers = [whole, *(look(image[y1:y2, x1:x2]) for x1, y1, x2, y2 in parts)]
    views = np.array([(0, 0, image.shape[1], image.shape[0]), *parts], float)
    pieces = Pieces(views, answers, post["classes"])
    rows = pieces.ranked(post["tile_overlap"])
    kept = []
    for label in np.unique(pieces.labels):
        rest = rows[pieces.labels[rows] == label]
        while len(rest):
            kept.append(rest[0])
            rest = pieces.absorb(rest[0], rest[1:])
    scores = pieces.scores * np.where(pieces.cut.any(1), DOUBTFUL, 1)
    best = sorted((row for row in kept if scores[row] >= post["score_threshold"]), key=lambda row: (-scores[row], row))
    labels = [post["classes"][number] for number in pieces.labels[best]]
    return {"labels": labels, "scores": scores[best].tolist(), "boxes": pieces.boxes[best].tolist()}
