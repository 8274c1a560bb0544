"""All that follows one camera: its tracker, its counter, and the drawing of both."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .counter import Counter
from .figures import make_line, make_zone, parse_figures
from .overlay import Overlay
from .tracker import WEAK_SHARE, Tracker


class Scene:
    """`lines` and `zones` are dicts as Counter takes them, or the words of --line and --zone."""

    def __init__(
        self, threshold: float, lines: Any = None, zones: Any = None, *, object_fields: Collection[str] = ()
    ) -> None:
        lines, zones = parse_figures(lines), parse_figures(zones)
        self.least_score = WEAK_SHARE * threshold  # what the frames are to be decoded at
        self.tracker, self.counter = Tracker(threshold, object_fields), Counter(lines, zones)
        self._figures = {name: np.reshape(points, (-1, 2)) for name, points in (lines | zones).items()}
        made_lines = {name: make_line(name, points) for name, points in lines.items()}
        made_zones = {name: make_zone(name, points) for name, points in zones.items()}
        self._overlay = Overlay(made_lines, made_zones, self.counter)

    def doubts(self, size: Sequence[int]) -> list[str]:
        """A warning for each line and zone that can hardly be meant for frames of that (height, width)."""
        frame, found = f"the frame is {size[1]} by {size[0]} pixels", []
        for name, points in self._figures.items():
            if np.abs(points).max() <= 1:
                found.append(f"{name} lies within one pixel; give pixels, not shares: {frame}")
            elif (points.max(0) <= 0).any() or (points.min(0) >= (size[1], size[0])).any():
                found.append(f"{name} lies outside the picture, so it will count nothing: {frame}")
        return found

    def update(self, answer: Mapping[str, Any], seconds: float) -> dict[str, Any]:
        tracked = self.tracker.update(answer, seconds)
        return tracked | {"seconds": seconds, "events": self.counter.update(tracked, seconds)}

    def totals(self) -> dict[str, Any]:
        """The counter's `counts` and `inside`, as they stand now."""
        counts = self.counter.counts.items()
        copied = {name: {label: dict(count) for label, count in labels.items()} for name, labels in counts}
        return {"counts": copied, "inside": self.counter.inside}

    def draw(self, picture: np.ndarray, tracked: Mapping[str, Any], with_boxes: bool = True) -> None:
        self._overlay.draw(picture, tracked, with_boxes)
