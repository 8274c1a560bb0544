"""The tracker and the counter of one camera, and drawing their ids, trails, lines, zones and counts."""

import colorsys
import copy
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from ..types import TrackedAnswer
from .counter import Counter
from .shapes import Coordinates, Line, Shapes, parse_shapes, placement_warnings
from .tracker import Threshold, Tracker

TRAIL_SECONDS = 2.0
FONT = cv2.FONT_HERSHEY_SIMPLEX
BLACK, WHITE, MAGENTA = (0, 0, 0), (255, 255, 255), (255, 80, 255)  # the same in RGB and in BGR
HUE_STEP = 0.618  # of the colour wheel between one id and the next, so that neighbours differ
MAX_COORDINATE = 1e5  # pixels; OpenCV draws only what fits an int
Centres = dict[int, tuple[int, int]]  # of one frame's objects, by their ids


class Scene:
    """Tracks and counts the objects in one video. The arguments are those of `Tracker` and `Counter`."""

    def __init__(
        self,
        threshold: Threshold,
        lines: Shapes | None = None,
        zones: Shapes | None = None,
        *,
        object_fields: Collection[str] = (),
    ) -> None:
        lines, zones = parse_shapes(lines), parse_shapes(zones)
        self.tracker = Tracker(threshold, object_fields)
        self.counter = Counter(lines, zones)
        self._points = lines | zones
        self._trails: deque[tuple[float, Centres]] = deque()  # each recent frame's time and centres

    def placement_warnings(self, size: Sequence[int]) -> list[str]:
        return placement_warnings(self._points, size)

    def update(self, answer: Mapping[str, Any], seconds: float) -> TrackedAnswer:
        """Return a frame's tracked objects, with its `seconds` and its `events`."""
        tracked = self.tracker.update(answer, seconds)
        return tracked | {"seconds": seconds, "events": self.counter.update(tracked, seconds)}

    def totals(self) -> TrackedAnswer:
        """Return a copy of the counter's `counts` and `inside`, as they stand now."""
        return {"counts": copy.deepcopy(self.counter.counts), "inside": self.counter.inside}

    def overlay(self, tracked: TrackedAnswer) -> "Overlay":
        """Return what draws the latest frame, now or later. The trails go through the frames that had one."""
        centres = np.reshape(tracked["boxes"], (-1, 2, 2)).mean(1)
        self._trails.append((tracked["seconds"], dict(zip(tracked["ids"], map(_to_pixel, centres)))))
        while tracked["seconds"] - self._trails[0][0] > TRAIL_SECONDS:
            self._trails.popleft()
        return Overlay(self.counter, tracked | self.totals(), [centres for _, centres in self._trails])


def _to_pixel(point: Coordinates) -> tuple[int, int]:
    x, y = np.clip(np.asarray(point), -MAX_COORDINATE, MAX_COORDINATE).round().astype(int).tolist()
    return x, y


def id_colour(track_id: int) -> list[int]:
    return [round(255 * part) for part in colorsys.hsv_to_rgb(track_id * HUE_STEP % 1, 0.6, 1)]


class Overlay:
    """Annotates one frame. The counter gives only the lines and zones, since its counts move on."""

    def __init__(self, counter: Counter, tracked: TrackedAnswer, trails: Sequence[Centres]) -> None:
        self.counter, self.tracked, self.trails = counter, tracked, trails
        self.scale = 1.0  # lines and text grow with the frame

    def draw(self, picture: np.ndarray, with_boxes: bool = True) -> None:
        """Draw in place. Without boxes, for a picture that has them already, each id stands at its centre."""
        self.scale = max(1.0, max(picture.shape[:2]) / 800)
        for name, zone in self.counter.zones.items():
            for edge in zone.edges:
                self._draw_segment(picture, edge)
            self._draw_text(picture, str(name), zone.edges[0][:2], MAGENTA)
        for name, line in self.counter.lines.items():
            self._draw_line(picture, name, line)
        self._draw_objects(picture, self.tracked, with_boxes)
        for row, text in enumerate(self._format_counts()):
            self._draw_text(picture, text, (4, 4 + 20 * self.scale * row), WHITE)

    def _draw_line(self, picture: np.ndarray, name: str, line: Line) -> None:
        middle = np.add(line[:2], line[2:]) / 2
        inwards = np.multiply(line.normal(), self.scale)
        self._draw_segment(picture, line)
        tip = _to_pixel(middle + 30 * inwards)
        cv2.arrowedLine(picture, _to_pixel(middle), tip, MAGENTA, round(2 * self.scale), cv2.LINE_AA, 0, 0.35)
        self._draw_text(picture, "in", middle + 44 * inwards - 9 * self.scale, MAGENTA)
        self._draw_text(picture, str(name), line[:2], MAGENTA)

    def _draw_objects(self, picture: np.ndarray, tracked: TrackedAnswer, with_boxes: bool) -> None:
        boxes = np.reshape(tracked["boxes"], (-1, 2, 2))
        for track_id, label, (start, end) in zip(tracked["ids"], tracked["labels"], boxes):
            colour, width = id_colour(track_id), round(2 * self.scale)
            trail = np.array([centres[track_id] for centres in self.trails if track_id in centres], np.int32)
            cv2.polylines(picture, [trail], False, colour, width, cv2.LINE_AA)
            if with_boxes:
                cv2.rectangle(picture, _to_pixel(start), _to_pixel(end), colour, width)
                self._draw_text(picture, f"#{track_id} {label}", start, colour)
            else:
                self._draw_text(picture, f"#{track_id}", trail[-1], colour)

    def _format_counts(self) -> list[str]:
        inside = self.tracked["inside"]
        rows = []
        for name, labels in self.tracked["counts"].items():
            now = f", {len(inside[name])} inside" if name in inside else ""
            totals = [sum(count[direction] for count in labels.values()) for direction in ("in", "out")]
            rows.append(f"{name}: {totals[0]} in, {totals[1]} out{now}")
            rows += [f"  {label}: {count['in']} in, {count['out']} out" for label, count in labels.items()]
        return rows

    def _draw_segment(self, picture: np.ndarray, line: Line) -> None:
        cv2.line(picture, _to_pixel(line[:2]), _to_pixel(line[2:]), MAGENTA, round(2 * self.scale), cv2.LINE_AA)

    def _draw_text(self, picture: np.ndarray, text: str, corner: Coordinates, colour: Sequence[int]) -> None:
        """Write on a patch of colour, which is moved to lie within the picture."""
        text = text.encode(errors="replace").decode()
        font_scale, weight = 0.5 * self.scale, round(self.scale)
        size = np.array([cv2.getTextSize(text, FONT, font_scale, weight)[0][0] + 6 * self.scale, 18 * self.scale])
        corner = np.maximum(np.minimum(corner, picture.shape[1::-1] - size), 0)
        cv2.rectangle(picture, _to_pixel(corner), _to_pixel(corner + size), colour, cv2.FILLED)
        baseline = _to_pixel(corner + np.multiply([3, 14], self.scale))
        cv2.putText(picture, text, baseline, FONT, font_scale, BLACK, weight, cv2.LINE_AA)
