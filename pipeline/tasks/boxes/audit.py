"""`audit` for the tasks with boxes: ranking the likely faults in their labels.

A fixed score can't tell a fault from the model's own mistake, since those differ with each dataset and class. So faults
are planted in a copy of the labels, and a small classifier learns to tell them from the labels as they are.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.tasks.boxes.audit_features import (
    SAME_OBJECT_IOU,
    ClassStats,
    Features,
    Objects,
    Scene,
    compute_class_stats,
    label_features,
    pairwise_iou,
    prediction_features,
)
from pipeline.types import Fault, Prediction, Row, Truth

MAX_PLANTED = 2500  # of each kind
FOLDS = 4  # of the images. Each is judged by a classifier that learnt on the others
PRIOR_FAULT_RATE = 0.05  # of each kind in an image. It sets the scores' scale, and hardly changes their order
MIN_SCORE = 0.03  # of a fault that is listed
MIN_BAD_BOX_SCORE = 0.3  # from which its prediction shows no missing label as well
NOT_PLANTED = ""
MISSING, WRONG_CLASS, SPURIOUS, BAD_BOX = FAULT_KINDS = "missing", "wrong_class", "spurious", "bad_box"
MIN_BAD_IOU, MAX_BAD_IOU = 0.15, 0.6  # of a bad box with the right one
TRIES = 20  # to draw a bad or a spurious box


class Example(NamedTuple):
    image: int
    kind: str  # of the fault that was planted
    features: Features


def find_faults(rows: Sequence[Row], classes: Sequence[str], seed: int) -> list[Fault]:
    """Return the labels to doubt, likeliest first."""
    scenes = [_to_scene(row["truth"], row["prediction"], classes) for row in rows]
    stats = compute_class_stats(scenes, len(classes))
    planted = list(_planted_examples(scenes, stats, np.random.default_rng(seed)))

    def classify(real: Sequence[Features], kinds: Collection[str]) -> list[Fault]:
        examples = [Example(image, NOT_PLANTED, features) for image, features in enumerate(real)]
        examples += [example for example in planted if example.kind in kinds]
        return [
            _describe_fault(image, row, kind, score, scenes[image], classes)
            for image, row, kind, score in _cross_predict(examples, len(scenes), seed)
        ]

    faults = classify([label_features(scene, stats) for scene in scenes], (WRONG_CLASS, SPURIOUS, BAD_BOX))
    candidates = [prediction_features(scene, stats) for scene in scenes]
    for fault in faults:  # an ill-fitting box also leaves its object without a label, which is the same fault
        if fault["kind"] == BAD_BOX and fault["score"] >= MIN_BAD_BOX_SCORE:
            indices, values = candidates[fault["index"]]
            is_other = indices != fault["prediction_index"]
            candidates[fault["index"]] = Features(indices[is_other], values[is_other])
    faults += classify(candidates, (MISSING,))
    return sorted(faults, key=lambda fault: -fault["score"])


def _is_audited(truth: Truth, classes: Sequence[str]) -> np.ndarray:
    return np.array([label in classes for label in truth.labels], bool) & ~truth.ignored


def _to_scene(truth: Truth, prediction: Prediction, classes: Sequence[str]) -> Scene:
    def to_objects(record: Truth | Prediction, scores: np.ndarray) -> Objects:
        class_ids = np.array([classes.index(label) if label in classes else -1 for label in record.labels], int)
        return Objects(class_ids, np.array(record.boxes, float).reshape(-1, 4), scores)

    gt, is_audited = to_objects(truth, np.ones(len(truth.labels))), _is_audited(truth, classes)
    return Scene(gt.take(is_audited), to_objects(prediction, prediction.scores), gt.boxes[~is_audited], truth.size)


def _planted_count(image_count: int) -> int:
    return min(MAX_PLANTED, 20 * image_count)


def _planted_examples(scenes: Sequence[Scene], stats: ClassStats, rng: np.random.Generator) -> Iterator[Example]:
    normalised = (scene.gt._replace(boxes=scene.gt.boxes / np.tile(scene.size[::-1], 2)) for scene in scenes)
    all_gt = Objects(*map(np.concatenate, zip(*normalised, strict=True)))
    for kind in FAULT_KINDS:
        for image in np.resize(rng.permutation(len(scenes)), _planted_count(len(scenes))).tolist():
            planted = plant_fault(scenes[image], kind, all_gt, rng)
            if planted is None:
                continue
            if kind == MISSING:  # the best prediction on the object whose label is gone, if the model saw it at all
                rows, values = prediction_features(planted.scene, stats)
                iou = pairwise_iou(planted.scene.predicted.boxes[rows], planted.box[None])[:, 0]
                faulty = np.flatnonzero(iou >= SAME_OBJECT_IOU)[:1]
            else:
                rows, values = label_features(planted.scene, stats)
                faulty = np.array([planted.row])
            yield Example(image, kind, Features(rows[faulty], values[faulty]))


def _cross_predict(examples: Sequence[Example], image_count: int, seed: int) -> Iterator[tuple[int, int, str, float]]:
    """Yield the image, the row, the likeliest kind and the score, of each real object that may be a fault."""
    from sklearn.ensemble import ExtraTreesClassifier

    counts = [len(example.features.rows) for example in examples]
    images = np.repeat([example.image for example in examples], counts)
    kinds = np.repeat([example.kind for example in examples], counts)
    rows = np.concatenate([example.features.rows for example in examples])
    values = np.concatenate([example.features.values for example in examples])
    is_real = kinds == NOT_PLANTED
    for fold in range(FOLDS):
        is_held_out = images % FOLDS == fold
        judged = np.flatnonzero(is_held_out & is_real)
        if not len(judged) or is_real[~is_held_out].all():
            continue
        forest = ExtraTreesClassifier(200, min_samples_leaf=3, max_features=0.4, random_state=seed)
        probabilities = forest.fit(values[~is_held_out], kinds[~is_held_out]).predict_proba(values[judged])
        is_fault = forest.classes_ != NOT_PLANTED
        # Far more faults were planted than real labels have.
        odds = probabilities[:, is_fault] * PRIOR_FAULT_RATE * image_count / _planted_count(image_count)
        scores = odds.sum(1) / (odds.sum(1) + probabilities[:, ~is_fault].sum(1))
        likeliest = forest.classes_[is_fault][odds.argmax(1)]
        for index, kind, score in zip(judged, likeliest.tolist(), scores.tolist(), strict=True):
            if score >= MIN_SCORE:
                yield int(images[index]), int(rows[index]), kind, score


def _describe_fault(image: int, row: int, kind: str, score: float, scene: Scene, classes: Sequence[str]) -> Fault:
    """Return the fault with its label, and with what the model would put in its place."""
    gt, predicted = scene.gt, scene.predicted
    fault: Fault = {"index": image, "kind": kind, "score": score, "label": None, "suggestion": None}
    if kind == MISSING:
        fault["box"] = fault["suggested_box"] = predicted.boxes[row].round(2).tolist()
        return fault | {"suggestion": classes[predicted.classes[row]], "prediction_index": row}
    fault["label"], fault["box"] = classes[gt.classes[row]], gt.boxes[row].round(2).tolist()
    iou, is_same_class = pairwise_iou(gt.boxes, predicted.boxes)[row], predicted.classes == gt.classes[row]
    fitness = predicted.scores * (iou**2 * ~is_same_class if kind == WRONG_CLASS else np.sqrt(iou) * is_same_class)
    if kind == SPURIOUS or not fitness.any():
        return fault | {"kind": SPURIOUS, "suggested_box": None}
    best = int(fitness.argmax())
    fault["suggested_box"] = (predicted.boxes[best] if kind == BAD_BOX else gt.boxes[row]).round(2).tolist()
    return fault | {"suggestion": classes[predicted.classes[best]], "prediction_index": best}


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
