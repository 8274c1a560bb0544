"""Faults put into a photo's labels on purpose, in memory, to learn how each kind shows with this model and data."""

from typing import NamedTuple

import numpy as np

from pipeline.tasks.boxes.audit.features import Objects, Scene, overlaps

MISSING, WRONG_CLASS, SPURIOUS, BAD_BOX = KINDS = "missing", "wrong_class", "spurious", "bad_box"
ILL_FITTING = 0.15, 0.6  # the IoU of a bad box with the right one
TRIES = 20


class Planted(NamedTuple):
    scene: Scene
    box: np.ndarray  # of the faulty label, or of the one that was taken away
    row: int = -1  # the faulty label's place


def plant(scene: Scene, kind: str, every: Objects, random: np.random.Generator) -> Planted | None:
    """None if the scene doesn't allow that kind. `every` has all the data's labels, in shares of their photos."""
    labels = Objects(*map(np.copy, scene.labels))
    if kind == SPURIOUS:
        return _spurious(scene, every, random)
    if not len(labels.boxes):
        return None
    row = int(random.integers(len(labels.boxes)))
    box = labels.boxes[row].copy()
    if kind == MISSING:
        return Planted(scene._replace(labels=labels.take(np.arange(len(labels.boxes)) != row)), box)
    if kind == WRONG_CLASS:
        others = every.classes[every.classes != labels.classes[row]]
        if not len(others):
            return None
        labels.classes[row] = random.choice(others if random.random() < 0.5 else np.unique(others))
    else:
        moved = _within(box + random.normal(0, 0.3, (TRIES, 4)) * np.tile(box[2:] - box[:2], 2), scene.size)
        fit = overlaps(moved, box[None])[:, 0]
        if not len(moved := moved[(fit >= ILL_FITTING[0]) & (fit <= ILL_FITTING[1])]):
            return None
        labels.boxes[row] = moved[0]
    return Planted(scene._replace(labels=labels), labels.boxes[row], row)


def _spurious(scene: Scene, every: Objects, random: np.random.Generator) -> Planted | None:
    """A box of a size that the data has, where there is no object."""
    labels, like = scene.labels, every.take(random.integers(len(every.boxes), size=TRIES))
    sides = (like.boxes[:, 2:] - like.boxes[:, :2]) * random.uniform(0.6, 1.4, (TRIES, 2))
    starts = random.random((TRIES, 2)) * (1 - sides)
    boxes = np.hstack([starts, starts + sides]).clip(0, 1) * np.tile(scene.size[::-1], 2)
    free = np.flatnonzero(overlaps(boxes, labels.boxes).max(1, initial=0) < ILL_FITTING[0])
    if not len(free):
        return None
    label = random.choice(every.classes if random.random() < 0.5 else np.unique(every.classes))
    more = Objects(
        np.append(labels.classes, label), np.vstack([labels.boxes, boxes[free[0]]]), np.append(labels.scores, 1)
    )
    return Planted(scene._replace(labels=more), boxes[free[0]], len(labels.boxes))


def _within(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    boxes = boxes.clip(0, np.tile(size[::-1], 2))
    return boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]
