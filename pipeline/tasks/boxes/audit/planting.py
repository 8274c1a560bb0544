"""Planting faults in a copy of an image's labels, to learn how each kind shows with this model and data."""

from typing import NamedTuple

import numpy as np

from pipeline.tasks.boxes.audit.features import Objects, Scene, pairwise_iou

MISSING, WRONG_CLASS, SPURIOUS, BAD_BOX = FAULT_KINDS = "missing", "wrong_class", "spurious", "bad_box"
MIN_BAD_IOU, MAX_BAD_IOU = 0.15, 0.6  # of a bad box with the right one
TRIES = 20


class Planted(NamedTuple):
    scene: Scene
    box: np.ndarray  # of the faulty label, or of the one that was taken away
    row: int = -1  # the faulty label's index


def plant_fault(scene: Scene, kind: str, all_gt: Objects, rng: np.random.Generator) -> Planted | None:
    """Return the scene with a fault of that kind, or None if it allows none. `all_gt` has normalised boxes."""
    if kind == SPURIOUS:
        return _plant_spurious(scene, all_gt, rng)
    gt = Objects(*map(np.copy, scene.gt))
    if not len(gt.boxes):
        return None
    row = int(rng.integers(len(gt.boxes)))
    box = gt.boxes[row].copy()
    if kind == MISSING:
        return Planted(scene._replace(gt=gt.take(np.arange(len(gt.boxes)) != row)), box)
    if kind == WRONG_CLASS:
        others = all_gt.classes[all_gt.classes != gt.classes[row]]
        if not len(others):
            return None
        gt.classes[row] = _draw_class(others, rng)
    else:
        jittered = box + rng.normal(0, 0.3, (TRIES, 4)) * np.tile(box[2:] - box[:2], 2)
        jittered = jittered.clip(0, np.tile(scene.size[::-1], 2))
        iou = pairwise_iou(jittered, box[None])[:, 0]  # 0 for a box that is empty or inside out
        bad_boxes = jittered[(iou >= MIN_BAD_IOU) & (iou <= MAX_BAD_IOU)]
        if not len(bad_boxes):
            return None
        gt.boxes[row] = bad_boxes[0]
    return Planted(scene._replace(gt=gt), gt.boxes[row], row)


def _plant_spurious(scene: Scene, all_gt: Objects, rng: np.random.Generator) -> Planted | None:
    """Add a box of a size that the data has, where there is no object."""
    gt, templates = scene.gt, all_gt.boxes[rng.integers(len(all_gt.boxes), size=TRIES)]
    sides = (templates[:, 2:] - templates[:, :2]) * rng.uniform(0.6, 1.4, (TRIES, 2))
    starts = rng.random((TRIES, 2)) * (1 - sides)
    boxes = np.hstack([starts, starts + sides]).clip(0, 1) * np.tile(scene.size[::-1], 2)
    boxes = boxes[pairwise_iou(boxes, gt.boxes).max(1, initial=0) < MIN_BAD_IOU]
    if not len(boxes):
        return None
    class_id = _draw_class(all_gt.classes, rng)
    with_spurious = Objects(np.append(gt.classes, class_id), np.vstack([gt.boxes, boxes[0]]), np.append(gt.scores, 1))
    return Planted(scene._replace(gt=with_spurious), boxes[0], len(gt.boxes))


def _draw_class(classes: np.ndarray, rng: np.random.Generator) -> int:
    """Draw by frequency half of the time, and else evenly."""
    return rng.choice(classes if rng.random() < 0.5 else np.unique(classes))
