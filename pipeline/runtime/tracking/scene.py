"""The tracker and the counter of one camera, and the drawing of both."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..types import TrackedAnswer
from .counter import Counter
from .overlay import Overlay
from .shapes import Shapes, parse_shapes
from .tracker import WEAK_SCORE_SHARE, Tracker


class Scene:
    """Tracks and counts the objects in one video.

    Args:
        threshold: The score from which a detection is trusted.
        lines: A dict as `Counter` takes it, or the words of --line.
        zones: Likewise, or the words of --zone.
        object_fields: The answers' further fields that have an item for each label, as `Tracker` takes them.
    """

    def __init__(
        self,
        threshold: float,
        lines: Shapes | None = None,
        zones: Shapes | None = None,
        *,
        object_fields: Collection[str] = (),
    ) -> None:
        lines, zones = parse_shapes(lines), parse_shapes(zones)
        self.least_score = WEAK_SCORE_SHARE * threshold  # what the frames are to be decoded at
        self.tracker = Tracker(threshold, object_fields)
        self.counter = Counter(lines, zones)
        self._points = {name: np.reshape(points, (-1, 2)) for name, points in (lines | zones).items()}
        self._overlay = Overlay(self.counter)

    def placement_warnings(self, size: Sequence[int]) -> list[str]:
        """Return a warning for each line and zone that can hardly be meant for frames of that (height, width)."""
        frame = f"the frame is {size[1]} by {size[0]} pixels"
        warnings = []
        for name, points in self._points.items():
            if np.abs(points).max() <= 1:
                warnings.append(f"{name} lies within one pixel; give pixels, not shares: {frame}")
            elif (points.max(0) <= 0).any() or (points.min(0) >= (size[1], size[0])).any():
                warnings.append(f"{name} lies outside the picture, so it will count nothing: {frame}")
        return warnings

    def update(self, answer: Mapping[str, Any], seconds: float) -> TrackedAnswer:
        """Return a frame's tracked objects, with its `seconds` and its `events`."""
        tracked = self.tracker.update(answer, seconds)
        return tracked | {"seconds": seconds, "events": self.counter.update(tracked, seconds)}

    def totals(self) -> TrackedAnswer:
        """Return a copy of the counter's `counts` and `inside`, as they stand now."""
        counts = {
            name: {label: dict(count) for label, count in labels.items()}
            for name, labels in self.counter.counts.items()
        }
        return {"counts": counts, "inside": self.counter.inside}

    def draw(self, picture: np.ndarray, tracked: TrackedAnswer, with_boxes: bool = True) -> None:
        """Draw in place. Without boxes, for a picture that has them already, each id stands at its centre."""
        self._overlay.draw(picture, tracked, with_boxes)
