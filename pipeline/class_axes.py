"""Where a network's outputs have their classes, and the slices that rename, merge and drop those."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Span = tuple[int, int]  # a start and an end
EPSILON = 1e-9


class ClassAxis(NamedTuple):
    """Where one output has a value for each class."""

    axis: int = 0  # not counting the batch's
    start: int = 0  # the values before it, such as a box's, belong to no class
    is_softmax: bool = False  # then merged classes add up their probabilities; otherwise the best one counts
    cutoffs: Sequence[float] = ()  # each class's threshold as a logit, if merging must leave each its own


class Piece(NamedTuple):
    """Spans of an output's class axis, which are copied or, end to end, reduced to one value."""

    spans: list[Span]
    is_reduced: bool


class ClassMerge(NamedTuple):
    """How one output gets its new classes: add the offsets, then join the pieces. Every converter takes slices."""

    axis: int  # counting the batch's
    pieces: list[Piece]
    is_softmax: bool
    offsets: list[float]  # empty if all are 0

    @classmethod
    def plan(cls, place: ClassAxis, groups: Sequence[list[int]]) -> "ClassMerge":
        """Plan one class for each group of classes. With cutoffs, its parts are raised to share the highest."""
        pieces = [Piece([(0, place.start)], is_reduced=False)] if place.start else []
        offsets = [0.0] * (place.start + len(place.cutoffs))
        for group in groups:
            spans = _join_neighbours((place.start + index, place.start + index + 1) for index in group)
            if len(group) == 1 and pieces and not pieces[-1].is_reduced:
                spans = _join_neighbours(pieces.pop().spans + spans)
            pieces.append(Piece(spans, is_reduced=len(group) > 1))
            if place.cutoffs:
                highest = max(place.cutoffs[index] for index in group)
                for index in group:
                    offsets[place.start + index] = highest - place.cutoffs[index]
        return cls(place.axis + 1, pieces, place.is_softmax, offsets if any(offsets) else [])


def to_cutoffs(thresholds: Iterable[float]) -> list[float]:
    """Return the logit at which each score threshold is reached."""
    return [math.log((threshold + EPSILON) / (1 - threshold + EPSILON)) for threshold in thresholds]


def _join_neighbours(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in spans:
        if joined and joined[-1][1] == start:
            start = joined.pop()[0]
        joined.append((start, end))
    return joined
