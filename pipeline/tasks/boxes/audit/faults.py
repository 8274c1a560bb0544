"""Ranking the likely faults in labelled boxes.

A fixed score can't tell a fault from the model's own mistake, since those differ with each dataset and class. So faults
are planted in a copy of the labels, and a small classifier learns to tell them from the labels as they are.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.tasks.boxes.audit.features import (
    SAME_OBJECT,
    Evidence,
    Habits,
    Objects,
    Scene,
    habits_in,
    on_answers,
    on_labels,
    overlaps,
)
from pipeline.tasks.boxes.audit.planting import BAD_BOX, KINDS, MISSING, SPURIOUS, WRONG_CLASS, plant
from pipeline.types import Prediction, Row, Truth

Fault = dict[str, Any]
PLANTINGS = 2500  # of each kind
PARTS = 4  # of the photos. Each is judged by what was learnt on the others
ASSUMED_RATE = 0.05  # faults of each kind in a photo. It sets the scores' scale, and hardly changes their order
LEAST_SCORE, CLAIMING_SCORE = 0.03, 0.3


class Examples(NamedTuple):
    """Rows of evidence, each with its photo, its place there, and the kind of fault that was planted, or ''."""

    photos: np.ndarray
    rows: np.ndarray
    kinds: np.ndarray
    figures: np.ndarray

    @classmethod
    def of(cls, found: Sequence[tuple[int, str, Evidence]]) -> "Examples":
        photos, kinds, evidence = zip(*found, strict=True)
        counts = [len(each.rows) for each in evidence]
        rows, figures = map(np.concatenate, zip(*evidence, strict=True))
        return cls(np.repeat(photos, counts), rows, np.repeat(kinds, counts), figures)


def faults(rows: Sequence[Row], classes: Sequence[str], seed: int) -> list[Fault]:
    scenes = [_scene(row["truth"], row["prediction"], classes) for row in rows]
    habits = habits_in(scenes, len(classes))
    planted = list(_planted_examples(scenes, habits, np.random.default_rng(seed)))

    def judged(real: Sequence[Evidence], kinds: Collection[str]) -> list[Fault]:
        examples = [(photo, "", evidence) for photo, evidence in enumerate(real)]
        examples += [example for example in planted if example[1] in kinds]
        return [
            {"index": photo, "score": score} | _described(scenes[photo], row, kind, rows[photo], classes)
            for photo, row, kind, score in _judged(Examples.of(examples), len(scenes), seed)
        ]

    found = judged([on_labels(scene, habits) for scene in scenes], (WRONG_CLASS, SPURIOUS, BAD_BOX))
    found += judged(_unclaimed([on_answers(scene, habits) for scene in scenes], found), (MISSING,))
    return sorted(found, key=lambda fault: -fault["score"])


def _unclaimed(candidates: Sequence[Evidence], found: Sequence[Fault]) -> list[Evidence]:
    """An ill-fitting box also leaves its object without a label, which is the same fault."""
    left = list(candidates)
    for fault in found:
        if fault["kind"] == BAD_BOX and fault["score"] >= CLAIMING_SCORE:
            rows, figures = left[fault["index"]]
            is_other = rows != fault["answer"]
            left[fault["index"]] = Evidence(rows[is_other], figures[is_other])
    return left


def _counted(truth: Truth, classes: Sequence[str]) -> np.ndarray:
    return np.array([label in classes for label in truth.labels], bool) & ~truth.ignored


def _scene(truth: Truth, answer: Prediction, classes: Sequence[str]) -> Scene:
    def objects(labels: Sequence[str], boxes: Any, scores: np.ndarray) -> Objects:
        numbers = np.array([classes.index(label) if label in classes else -1 for label in labels], int)
        return Objects(numbers, np.reshape(boxes, (-1, 4)).astype(float), scores)

    is_counted = _counted(truth, classes)
    labels = objects(truth.labels, truth.boxes, np.ones(len(truth.labels)))
    answers = objects(answer.labels, answer.boxes, answer.scores)
    return Scene(labels.take(is_counted), answers, labels.boxes[~is_counted], truth.size)


def _planted_examples(
    scenes: Sequence[Scene], habits: Habits, random: np.random.Generator
) -> Iterator[tuple[int, str, Evidence]]:
    shares = (scene.labels._replace(boxes=scene.labels.boxes / np.tile(scene.size[::-1], 2)) for scene in scenes)
    every = Objects(*map(np.concatenate, zip(*shares, strict=True)))
    for kind in KINDS:
        for photo in np.resize(random.permutation(len(scenes)), _plantings(len(scenes))).tolist():
            if planted := plant(scenes[photo], kind, every, random):
                rows, figures = (on_answers if kind == MISSING else on_labels)(planted.scene, habits)
                if kind == MISSING:  # the best answer on the object whose label is gone, if the model saw it at all
                    fit = overlaps(planted.scene.answers.boxes[rows], planted.box[None])[:, 0]
                    own = np.flatnonzero(fit >= SAME_OBJECT)[:1]
                else:
                    own = np.array([planted.row])
                yield photo, kind, Evidence(rows[own], figures[own])


def _plantings(photos: int) -> int:
    return min(PLANTINGS, 20 * photos)


def _judged(examples: Examples, photos: int, seed: int) -> Iterator[tuple[int, int, str, float]]:
    """For each real label or answer that may be a fault: its photo, its place, the likeliest kind, and the chance."""
    from sklearn.ensemble import ExtraTreesClassifier

    is_real = examples.kinds == ""
    for part in range(PARTS):
        is_held = examples.photos % PARTS == part
        asked = np.flatnonzero(is_held & is_real)
        if not len(asked) or is_real[~is_held].all():
            continue
        forest = ExtraTreesClassifier(200, min_samples_leaf=3, max_features=0.4, random_state=seed)
        forest.fit(examples.figures[~is_held], examples.kinds[~is_held])
        chances = forest.predict_proba(examples.figures[asked])
        is_fault = forest.classes_ != ""
        # Far more faults were planted than real labels have.
        odds = chances[:, is_fault] * ASSUMED_RATE * photos / _plantings(photos)
        scores = odds.sum(1) / (odds.sum(1) + chances[:, ~is_fault].sum(1))
        kinds = forest.classes_[is_fault][odds.argmax(1)]
        for example, kind, score in zip(asked, kinds.tolist(), scores.tolist(), strict=True):
            if score >= LEAST_SCORE:
                yield int(examples.photos[example]), int(examples.rows[example]), kind, score


def _described(scene: Scene, row: int, kind: str, tested: Mapping[str, Any], classes: Sequence[str]) -> Fault:
    """The label, and what the model would put in its place."""
    labels, answers = scene.labels, scene.answers
    if kind == MISSING:
        box = _rounded(answers.boxes[row])
        suggested = {"suggestion": classes[answers.classes[row]], "suggested_box": box, "answer": row}
        return {"kind": kind, "box": box, "label": None} | suggested
    overlap, is_own = overlaps(labels.boxes, answers.boxes)[row], answers.classes == labels.classes[row]
    fitness = answers.scores * (overlap**2 * ~is_own if kind == WRONG_CLASS else np.sqrt(overlap) * is_own)
    place = int(np.flatnonzero(_counted(tested["truth"], classes))[row])
    fault = {"box": _rounded(labels.boxes[row]), "label": classes[labels.classes[row]], "object": place}
    if kind == SPURIOUS or not fitness.any():
        return fault | {"kind": SPURIOUS, "suggestion": None, "suggested_box": None}
    best = int(fitness.argmax())
    box = answers.boxes[best] if kind == BAD_BOX else labels.boxes[row]
    suggested = {"suggestion": classes[answers.classes[best]], "suggested_box": _rounded(box), "answer": best}
    return fault | {"kind": kind} | suggested


def _rounded(box: np.ndarray) -> list[float]:
    return box.round(2).tolist()
