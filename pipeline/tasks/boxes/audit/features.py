"""What a photo's answers say of each of its labels, and its labels of each answer, as rows of numbers."""

from typing import NamedTuple

import numpy as np

from pipeline.geometry import box_area, box_iou

SAME_OBJECT = 0.5  # IoU
LEAST_CANDIDATE, MOST_CANDIDATES = 0.08, 30  # the score of an answer that may be a missing label, and their number
BORROWED = 3  # boxes' worth of weight that the other classes have in what is usual for a class


class Objects(NamedTuple):
    """Of one photo: its labels, which all have a score of 1, or its answers, best first."""

    classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray

    def take(self, rows: np.ndarray) -> "Objects":
        return Objects(*(column[rows] for column in self))


class Scene(NamedTuple):
    labels: Objects
    answers: Objects
    ignored: np.ndarray  # the boxes of regions in which nothing needs a label
    size: tuple[int, int]


class Habits(NamedTuple):
    """What is usual for each class, over all photos."""

    skills: np.ndarray  # the mean score with which the model finds it
    means: np.ndarray  # of its boxes' places and shapes
    spreads: np.ndarray


class Evidence(NamedTuple):
    """`rows` are places among a scene's labels or answers, and `figures` has a row for each."""

    rows: np.ndarray
    figures: np.ndarray


def overlaps(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return box_iou(one[:, None], other[None])


def _inside(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The share of each box of `one` that lies in each of `other`."""
    return box_iou(other[None], one[:, None], crowd=True)


def _most(values: np.ndarray) -> np.ndarray:
    return values.max(1, initial=0)


def _at_best(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Each row's value in the column that ranks highest; 0 where none ranks above 0."""
    padded_values, padded_ranks = (
        np.pad(np.broadcast_to(each, ranks.shape), ((0, 0), (1, 0))) for each in (values, ranks)
    )
    return padded_values[np.arange(len(ranks)), padded_ranks.argmax(1)]


def _sides(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Small objects are missed and misplaced more often, with no fault in their labels."""
    return np.sqrt(box_area(boxes) / np.prod(size))


def _places(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Three rows: how high up each box is, how far from the middle, and its shape."""
    shares = boxes / np.tile(size[::-1], 2)
    x, y = (shares[:, :2] + shares[:, 2:]).T / 2
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    return np.array([y, np.abs(x - 0.5), np.log((width + 1) / (height + 1))])


def _oddness(objects: Objects, size: tuple[int, int], habits: Habits) -> np.ndarray:
    """Three rows: how far each of `_places` is from what is usual for the class, in standard deviations."""
    return np.abs(_places(objects.boxes, size) - habits.means[objects.classes].T) / habits.spreads[objects.classes].T


def _trust(scene: Scene) -> tuple[float, float]:
    """How well the model does here: its mean score on the labels, and the share of its scores that they explain."""
    labels, answers = scene.labels, scene.answers
    agree = (overlaps(labels.boxes, answers.boxes) >= SAME_OBJECT) & np.equal.outer(labels.classes, answers.classes)
    found = _most(agree * answers.scores)
    return found.sum() / max(len(found), 1), (found**2).sum() / ((answers.scores**2).sum() + 0.1)


def on_labels(scene: Scene, habits: Habits) -> Evidence:
    labels, answers, skills = scene.labels, scene.answers, habits.skills
    overlap, is_own = overlaps(labels.boxes, answers.boxes), np.equal.outer(labels.classes, answers.classes)
    own, other = answers.scores * is_own, answers.scores * ~is_own
    # An answer that fits another label better is no evidence against this one.
    is_free = overlap >= overlap.max(0, initial=0)
    near = own * is_free * np.sqrt(overlap)
    support, rival = (_most(scores * (overlap >= SAME_OBJECT)) for scores in (own, other))
    among = overlaps(labels.boxes, labels.boxes) * ~np.eye(len(labels.boxes), dtype=bool)
    is_alike = np.equal.outer(labels.classes, labels.classes)
    columns = [
        support,
        rival,
        support / (support + rival + 0.02),
        _most(own * (overlap >= 0.75)),
        _most(other * (overlap >= 0.75)),
        _most(other * is_free * (overlap >= SAME_OBJECT)),
        _most(overlap * is_own),
        _most(overlap),
        _most(answers.scores * overlap**2),
        _at_best(overlap, near),
        _at_best(answers.scores, near),
        _at_best(skills[answers.classes], other * overlap),
        _most(answers.scores * _inside(labels.boxes, answers.boxes)),
        _most(among),
        (is_alike * support).sum(1) - support,  # whether the photo holds others of its class
        skills[labels.classes],
        _sides(labels.boxes, scene.size),
        *_oddness(labels, scene.size, habits),
        *np.outer([*_trust(scene), len(support)], np.ones(len(support))),
    ]
    return Evidence(np.arange(len(support)), np.column_stack(columns))


def on_answers(scene: Scene, habits: Habits) -> Evidence:
    """For the answers that no label explains, and that are the best in their place."""
    labels, answers, skills = scene.labels, scene.answers, habits.skills
    overlap, among = overlaps(answers.boxes, labels.boxes), overlaps(answers.boxes, answers.boxes)
    is_second = _most(np.tril(among, -1)) >= SAME_OBJECT + 0.1
    is_excused = _most(_inside(answers.boxes, scene.ignored)) >= SAME_OBJECT
    is_candidate = (answers.scores >= LEAST_CANDIDATE) & (_most(overlap) < SAME_OBJECT) & ~is_second & ~is_excused
    is_alike = np.equal.outer(answers.classes, labels.classes)
    is_unfound = _most((overlap.T >= SAME_OBJECT + 0.1) * answers.scores) < 0.15
    columns = [
        answers.scores,
        answers.scores / (skills[answers.classes] + 0.05),
        ((among >= SAME_OBJECT) * answers.scores).sum(1),
        _most(np.tril(among, -1)),
        _most(overlap),
        _most(overlap * is_alike),
        _most(overlap * is_unfound),  # then it is that label which is at fault
        _most(_inside(answers.boxes, labels.boxes)),
        _most(_inside(labels.boxes, answers.boxes).T),
        _most(_inside(answers.boxes, scene.ignored)),
        is_alike.sum(1),
        skills[answers.classes],
        _sides(answers.boxes, scene.size),
        *_oddness(answers, scene.size, habits),
        *np.outer([*_trust(scene), len(labels.boxes)], np.ones(len(overlap))),
    ]
    rows = np.flatnonzero(is_candidate)[:MOST_CANDIDATES]
    return Evidence(rows, np.column_stack(columns)[rows])


def habits_in(scenes: list[Scene], class_count: int) -> Habits:
    """A rare class takes after all the others."""
    classes = np.concatenate([scene.labels.classes for scene in scenes])
    places = np.hstack([_places(scene.labels.boxes, scene.size) for scene in scenes]).T
    means, spreads = [], []
    for number in range(class_count):
        weights = (classes == number) + BORROWED / len(classes)
        means.append(np.average(places, 0, weights))
        spreads.append(np.sqrt(np.average((places - means[-1]) ** 2, 0, weights)) + 0.01)
    return Habits(_skills_in(scenes, class_count), np.array(means), np.array(spreads))


def _skills_in(scenes: list[Scene], class_count: int) -> np.ndarray:
    sums, counts = np.zeros(class_count), np.zeros(class_count)
    for labels, answers, *_ in scenes:
        agree = (overlaps(labels.boxes, answers.boxes) >= SAME_OBJECT) & np.equal.outer(labels.classes, answers.classes)
        np.add.at(sums, labels.classes, _most(agree * answers.scores))
        np.add.at(counts, labels.classes, 1)
    return sums / (counts + 1)
