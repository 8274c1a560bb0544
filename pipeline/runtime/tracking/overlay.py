"""Drawing ids, trails, lines, zones and running counts on a frame."""

from __future__ import annotations

import colorsys
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from .counter import Counter
from .figures import Line, Zone

TRAIL_SECONDS = 2.0
FONT = cv2.FONT_HERSHEY_SIMPLEX
INK, PAPER = (0, 0, 0), (255, 255, 255)  # these and FIGURE are the same in RGB and in BGR
FIGURE = (255, 80, 255)
GOLDEN = 0.618  # of the colour wheel between one id and the next, so that neighbours differ
FAR = 1e5  # pixels; OpenCV draws only what fits an int


def _pixel(point: Any) -> tuple[int, int]:
    x, y = np.clip(point, -FAR, FAR).round().astype(int).tolist()
    return x, y


def _id_colour(number: int) -> list[int]:
    return [round(255 * part) for part in colorsys.hsv_to_rgb(number * GOLDEN % 1, 0.6, 1)]


class Overlay:
    def __init__(self, lines: Mapping[str, Line], zones: Mapping[str, Zone], counter: Counter) -> None:
        self.lines, self.zones, self.counter = lines, zones, counter
        self.recent: deque[tuple[float, dict[int, tuple[int, int]]]] = deque()  # each frame's time and centres
        self.unit = 1.0  # lines and text grow with the frame

    def draw(self, picture: np.ndarray, tracked: Mapping[str, Any], with_boxes: bool) -> None:
        """In place. Without boxes, for a picture that has them already, an id stands at its centre."""
        self.unit = max(1.0, max(picture.shape[:2]) / 800)
        for name, zone in self.zones.items():
            for edge in zone.edges:
                self._stroke(picture, edge[:2], edge[2:], FIGURE)
            self._write(picture, str(name), zone.edges[0][:2], FIGURE)
        for name, line in self.lines.items():
            self._draw_line(picture, name, line)
        self._draw_objects(picture, tracked, with_boxes)
        for row, text in enumerate(self._totals()):
            self._write(picture, text, (4, 4 + 20 * self.unit * row), PAPER)

    def _draw_line(self, picture: np.ndarray, name: str, line: Line) -> None:
        middle, inwards = np.add(line[:2], line[2:]) / 2, np.multiply(line.inwards(), self.unit)
        self._stroke(picture, line[:2], line[2:], FIGURE)
        width = round(2 * self.unit)
        cv2.arrowedLine(picture, _pixel(middle), _pixel(middle + 30 * inwards), FIGURE, width, cv2.LINE_AA, 0, 0.35)
        self._write(picture, "in", middle + 44 * inwards - 9 * self.unit, FIGURE)
        self._write(picture, str(name), line[:2], FIGURE)

    def _draw_objects(self, picture: np.ndarray, tracked: Mapping[str, Any], with_boxes: bool) -> None:
        boxes = np.reshape(tracked["boxes"], (-1, 2, 2))
        self.recent.append((tracked["seconds"], dict(zip(tracked["ids"], map(_pixel, boxes.mean(1))))))
        while tracked["seconds"] - self.recent[0][0] > TRAIL_SECONDS:
            self.recent.popleft()
        for number, label, (start, end) in zip(tracked["ids"], tracked["labels"], boxes):
            colour, width = _id_colour(number), round(2 * self.unit)
            trail = np.array([centres[number] for _, centres in self.recent if number in centres], np.int32)
            cv2.polylines(picture, [trail], False, colour, width, cv2.LINE_AA)
            if with_boxes:
                cv2.rectangle(picture, _pixel(start), _pixel(end), colour, width)
                self._write(picture, f"#{number} {label}", start, colour)
            else:
                self._write(picture, f"#{number}", trail[-1], colour)

    def _totals(self) -> list[str]:
        rows, inside = [], self.counter.inside
        for name, labels in self.counter.counts.items():
            now = f", {len(inside[name])} inside" if name in inside else ""
            totals = [sum(count[way] for count in labels.values()) for way in ("in", "out")]
            rows.append(f"{name}: {totals[0]} in, {totals[1]} out{now}")
            rows += [f"  {label}: {count['in']} in, {count['out']} out" for label, count in labels.items()]
        return rows

    def _stroke(self, picture: np.ndarray, start: Any, end: Any, colour: Sequence[int]) -> None:
        cv2.line(picture, _pixel(start), _pixel(end), colour, round(2 * self.unit), cv2.LINE_AA)

    def _write(self, picture: np.ndarray, text: str, corner: Any, colour: Sequence[int]) -> None:
        """On a patch of colour, which is moved to lie within the picture."""
        text, scale, weight = text.encode(errors="replace").decode(), 0.5 * self.unit, round(self.unit)
        size = np.array([cv2.getTextSize(text, FONT, scale, weight)[0][0] + 6 * self.unit, 18 * self.unit])
        corner = np.maximum(np.minimum(corner, picture.shape[1::-1] - size), 0)
        cv2.rectangle(picture, _pixel(corner), _pixel(corner + size), colour, cv2.FILLED)
        baseline = _pixel(corner + np.multiply([3, 14], self.unit))
        cv2.putText(picture, text, baseline, FONT, scale, INK, weight, cv2.LINE_AA)
