"""Simulated scenes whose counts are known: what a detector would report of objects that pass a fixed camera.

A scene is laid out with its objects travelling along x, and half of the scenes are then turned on their side.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

Random = np.random.Generator
FRAME_SIZES = ((432, 768), (480, 640), (1080, 1920))
LINES = (0.28, 0.5, 0.72)  # of the way through the frame
ZONE = (0.36, 0.64)


class Traveller(NamedTuple):
    """An object that enters and leaves the picture. Its sides and its breadth are shares of the frame's length."""

    times: list[float]
    places: list[float]  # of its centre at those times, from 0 to 1 within the frame
    across: tuple[float, float]  # its centre's y as it enters, and as it leaves
    sides: tuple[float, float]  # along its way, and across
    growth: float = 1.0  # from one side of the frame to the other, by perspective
    sway: float = 0.0  # to either side, in its own widths
    hidden: tuple[float, float] = (0.0, 0.0)  # from when, and until when


class Layout(NamedTuple):
    rate: float  # frames a second
    travellers: list[Traveller]
    pillar: float = 0.0  # the width of something in the middle of the picture, which cuts and hides boxes
    hide_each_other: bool = False


@dataclass(frozen=True)
class Scene:
    rate: float
    times: list[float]
    frames: list[np.ndarray]  # each with a row of box and score for each detection
    lines: dict[str, list[float]]
    zones: dict[str, list[float]]
    counts: dict[str, list[int]]  # the true ones, in and out

    def answers(self) -> list[dict[str, Any]]:
        return [{"labels": ["a"] * len(rows), "scores": rows[:, 4], "boxes": rows[:, :4]} for rows in self.frames]


def _between(random: Random, low: float, high: float) -> float:
    """Return a number of any magnitude in that range, each as likely."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _straight(start: float, speed: float, length: float, is_forward: bool) -> tuple[list[float], list[float]]:
    places = [-length, 1 + length]
    return [start, start + (1 + 2 * length) / speed], places if is_forward else places[::-1]


def _lanes(random: Random, breadth: float, length: float, speed: float, gaps: tuple[float, float]) -> list[Traveller]:
    """Return traffic in up to three lanes, each with a direction and a speed of its own. `gaps` are in lengths."""
    width = min(length * random.uniform(0.4, 1.3), breadth * random.uniform(0.45, 1.1))
    lanes = int(np.clip(breadth / (1.3 * width), 1, random.integers(1, 4)))
    growth, travellers = _between(random, 0.7, 1.4), []
    for lane in range(lanes):
        start, is_forward, own_speed = 0.0, random.random() < 0.5, speed * random.uniform(0.75, 1)
        for _ in range(12 // lanes):
            start += length * (1 + _between(random, *gaps)) / own_speed
            across = breadth * (lane + 0.5) / lanes + width * random.uniform(-0.1, 0.1, 2)
            sides = np.multiply([length, width], random.uniform(0.8, 1, 2))
            way = _straight(start, own_speed, length, is_forward)
            travellers.append(Traveller(*way, tuple(across), tuple(sides), growth))
    return travellers


def _walkers(random: Random, breadth: float, count: int, headway: float) -> list[Traveller]:
    """Return people who walk both ways, one every `headway` seconds."""
    sides = _between(random, 0.04, 0.1) * np.array([1, 2.2] if random.random() < 0.6 else [1.6, 1])
    travellers = []
    for start in np.cumsum(random.exponential(headway, count)):
        way = _straight(start, min(sides) * random.uniform(1.5, 3.5), sides[0], random.random() < 0.5)
        across = breadth * random.uniform(0.2, 0.8) + breadth * random.uniform(-0.15, 0.15, 2)
        travellers.append(Traveller(*way, tuple(across), tuple(sides * random.uniform(0.8, 1.2)), sway=0.3))
    return travellers


def walkers(random: Random, breadth: float) -> Layout:
    return Layout(random.choice([5, 10, 15, 30]), _walkers(random, breadth, 12, 2.5))


def crowd(random: Random, breadth: float) -> Layout:
    return Layout(random.choice([5, 10, 15, 30]), _walkers(random, breadth, 24, 0.8), hide_each_other=True)


def large(random: Random, breadth: float) -> Layout:
    """Vehicles up to longer than the frame, so that its edges cut most boxes."""
    traffic = _lanes(random, breadth, _between(random, 0.2, 1.3), _between(random, 0.15, 1), (0.4, 4))
    return Layout(random.choice([5, 10, 12.5, 30]), traffic)


def one_by_one(random: Random, breadth: float) -> Layout:
    """People near the camera, who pause and go on. The next comes a few seconds after the last has left."""
    length = _between(random, 0.15, 0.3)
    sides, travellers, start = (length, min(length * random.uniform(1, 2.5), breadth)), [], 0.0
    for _ in range(8):
        speed, place = _between(random, 0.1, 0.4), random.choice([0.39, 0.61])
        legs = np.add([place, 1 - place], length / 2) / speed
        times = start + np.cumsum([0, legs[0], random.uniform(0, 3), legs[1]])
        across = breadth * random.uniform(0.4, 0.6, 2)
        travellers.append(Traveller(times.tolist(), [-length / 2, place, place, 1 + length / 2], tuple(across), sides))
        start = times[-1] + random.uniform(0, 5)
    return Layout(random.choice([2, 3, 5, 10, 30]), travellers)


def fast(random: Random, breadth: float) -> Layout:
    """Objects that move by up to twice their length between two frames."""
    rate, length = random.choice([5, 10, 15, 30]), _between(random, 0.03, 0.15)
    step = min(length * random.uniform(0.4, 2), 0.2)
    return Layout(rate, _lanes(random, breadth, length, step * rate, (5, 20)))


def slow_camera(random: Random, breadth: float) -> Layout:
    """Frames from half a second to four seconds apart."""
    rate, length = _between(random, 0.25, 2), _between(random, 0.06, 0.3)
    step = min(length * random.uniform(0.2, 1.5), 0.2)
    return Layout(rate, _lanes(random, breadth, length, step * rate, (3, 12)))


def belt(random: Random, breadth: float) -> Layout:
    """Parts close behind each other, which all stop at once and then go on."""
    rate, length = random.choice([10, 15, 30]), _between(random, 0.06, 0.2)
    parts = _lanes(random, breadth, length, length * random.uniform(0.8, 4), (0.1, 1))
    halt, pause = np.median([part.times for part in parts]), random.uniform(1, 3)

    def halted(part: Traveller) -> Traveller:
        times = sorted([*part.times, halt, halt + 1e-6])
        places = np.interp(times, part.times, part.places).tolist()
        return part._replace(times=[time + pause * (time > halt) for time in times], places=places)

    return Layout(rate, [halted(part) for part in parts])


def _waiting(random: Random, breadth: float, place: float, hidden_seconds: tuple[float, float]) -> list[Traveller]:
    """Return objects that come one by one, wait at that place, and go on or turn back."""
    sides, travellers, start = _between(random, 0.05, 0.2) * np.array([1, _between(random, 0.5, 2)]), [], 0.0
    for _ in range(6):
        speed, hidden = _between(random, 0.1, 0.35), random.uniform(*hidden_seconds)
        first, last = random.choice([-sides[0], 1 + sides[0]], 2)
        times = start + np.cumsum([0, abs(place - first) / speed, hidden + 3, abs(place - last) / speed])
        across = breadth * random.uniform(0.3, 0.7)
        way = times.tolist(), [first, place, place, last]
        hidden_from = times[1] + random.uniform(0.5, 2)
        travellers.append(Traveller(*way, (across, across), tuple(sides), hidden=(hidden_from, hidden_from + hidden)))
        start = times[-1] + random.uniform(0, 2)
    return travellers


def on_the_line(random: Random, breadth: float) -> Layout:
    return Layout(random.choice([2, 5, 10, 30]), _waiting(random, breadth, LINES[1], (0, 0)))


def hidden_standing(random: Random, breadth: float) -> Layout:
    """Objects that stand in the zone, and are not seen for up to five seconds."""
    return Layout(random.choice([2, 5, 10, 30]), _waiting(random, breadth, LINES[1], (1, 5)))


def hidden_walking(random: Random, breadth: float) -> Layout:
    """Slow objects that go on through the zone, and are not seen for up to five seconds of their way."""
    traffic = _lanes(random, breadth, _between(random, 0.04, 0.12), random.uniform(0.03, 0.05), (3, 8))[::2]
    halves = random.uniform(0.5, 2.5, (len(traffic), 1)) * [-1, 1]
    unseen = [own._replace(hidden=tuple(np.mean(own.times) + half)) for own, half in zip(traffic, halves, strict=True)]
    return Layout(random.choice([2, 5, 10]), unseen)


def pillar(random: Random, breadth: float) -> Layout:
    """Traffic that passes behind something which stands on the middle line."""
    length = _between(random, 0.06, 0.2)
    traffic = _lanes(random, breadth, length, _between(random, 0.12, 0.5), (1.5, 8))
    return Layout(random.choice([5, 10, 15, 30]), traffic, pillar=min(length * random.uniform(0.3, 1.5), 0.16))


FAMILIES: dict[str, Callable[[Random, float], Layout]] = {
    family.__name__.replace("_", " "): family
    for family in (
        walkers,
        crowd,
        large,
        fast,
        slow_camera,
        belt,
        on_the_line,
        hidden_standing,
        hidden_walking,
        pillar,
        one_by_one,
    )
}


def _true_boxes(traveller: Traveller, times: np.ndarray) -> np.ndarray:
    """Return its whole box at each time, also outside the frame."""
    x = np.interp(times, traveller.times, traveller.places)
    y = np.interp(times, [traveller.times[0], traveller.times[-1]], traveller.across)
    y += traveller.sway * traveller.sides[1] * np.sin(times - traveller.times[0])
    half = np.outer(traveller.growth ** (x.clip(0, 1) - 0.5), traveller.sides) / 2
    centres = np.column_stack([x, y])
    return np.hstack([centres - half, centres + half])


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def _visible_boxes(layout: Layout, times: np.ndarray, breadth: float, least_share: float) -> tuple[np.ndarray, ...]:
    """Return what shows of each object at each time, and whether that is enough to be detected."""
    whole = np.stack([_true_boxes(traveller, times) for traveller in layout.travellers], 1)
    boxes = whole.clip(0, [1, breadth, 1, breadth])
    if layout.pillar:
        left, right = 0.5 - layout.pillar / 2, 0.5 + layout.pillar / 2
        for edge, stop in ((boxes[..., 0], right), (boxes[..., 2], left)):
            edge[(left < edge) & (edge < right)] = stop
    is_seen = _areas(boxes) > least_share * np.minimum(_areas(whole), breadth)
    starts, ends = np.transpose([traveller.hidden for traveller in layout.travellers])
    is_seen &= (times[:, None] < starts) | (times[:, None] >= ends)
    if layout.hide_each_other:  # the lower in the picture is the nearer
        own, other = boxes[:, :, None], boxes[:, None]
        shared = _areas(np.concatenate([np.maximum(own, other)[..., :2], np.minimum(own, other)[..., 2:]], -1))
        is_seen &= ~((shared > 0.6 * _areas(own)) & (other[..., 3] > own[..., 3])).any(2)
    return boxes, is_seen


def _echoes(random: Random, boxes: np.ndarray, rate: float, breadth: float) -> np.ndarray:
    """Return further boxes around parts of those objects and their surroundings, which NMS leaves. Most are weak."""
    boxes = boxes.repeat(random.poisson(rate, len(boxes)), 0)
    sides = boxes[:, 2:] - boxes[:, :2]
    centres = boxes[:, :2] + sides * random.uniform(0, 1, sides.shape)
    half = sides / 2 * np.exp(random.normal(0, 0.5, sides.shape))
    echoes = np.hstack([centres - half, centres + half]).clip(0, [1, breadth, 1, breadth])
    shared = _areas(np.hstack([np.maximum(boxes, echoes)[:, :2], np.minimum(boxes, echoes)[:, 2:]]))
    is_left = shared < 0.5 * (_areas(boxes) + _areas(echoes) - shared)
    return np.column_stack([echoes, (0.1 + random.exponential(0.1, len(boxes))).clip(0, 0.7)])[is_left]


def _detect_badly(random: Random, boxes: np.ndarray, is_seen: np.ndarray, breadth: float) -> list[np.ndarray]:
    """Return each frame's detections with jitter, runs of misses, weak scores, echoes and some false boxes."""
    sides = np.tile(boxes[..., 2:] - boxes[..., :2], 2)
    noise = random.standard_t(5, boxes.shape).clip(-4, 4) * _between(random, 0.015, 0.08)
    boxes = (boxes + noise * sides).clip(0, [1, breadth, 1, breadth])
    is_missed = random.random(is_seen.shape) < random.uniform(0.02, 0.15)
    is_missed[1:] |= is_missed[:-1] & (random.random(is_seen.shape)[1:] < 0.5)
    scores = random.normal(random.uniform(0.65, 0.9, is_seen.shape[1]), 0.12, is_seen.shape).clip(0.05, 1)
    rows, usual = np.concatenate([boxes, scores[..., None]], -1), np.median(sides[is_seen], 0)
    frames, echo_rate = [], random.uniform(0, 1.5)
    for own, is_kept in zip(rows, is_seen & ~is_missed & (_areas(boxes) > 0), strict=True):
        centres = np.tile(random.uniform(0, [1, breadth], (random.poisson(0.08), 2)), 2)
        false = (centres + usual * [-1, -1, 1, 1] * random.uniform(0.15, 0.6)).clip(0, [1, breadth, 1, breadth])
        false = np.column_stack([false, random.uniform(0.1, 0.7, len(false))])
        frames.append(np.vstack([own[is_kept], false, _echoes(random, own[is_kept, :4], echo_rate, breadth)]))
    return frames


def _true_counts(travellers: list[Traveller]) -> dict[str, list[int]]:
    """Return the crossings of each line and of the zone's border. To touch a line and turn back is none."""
    counts = {"zone": [len(travellers)] * 2}
    for line in LINES:
        sides = ([place > line for place in traveller.places if place != line] for traveller in travellers)
        steps = [step for own in sides for step in pairwise(own)]
        counts[str(line)] = [steps.count((False, True)), steps.count((True, False))]
    return counts


def make_scene(family: str, seed: int, is_clean: bool) -> Scene:
    """Return a scene. With clean boxes, all that shows is detected exactly, but still cut and hidden."""
    random = np.random.default_rng([seed, list(FAMILIES).index(family)])
    is_turned = random.random() < 0.5
    height, width = FRAME_SIZES[random.integers(len(FRAME_SIZES))]
    pixels, breadth = (height, width / height) if is_turned else (width, height / width)
    layout = FAMILIES[family](random, breadth)
    end = max(traveller.times[-1] for traveller in layout.travellers) + 8 + 4 / layout.rate  # until all are given up
    ticks = np.arange(end * layout.rate)
    times = (ticks + random.uniform(-0.1, 0.1, len(ticks))) / layout.rate
    boxes, is_seen = _visible_boxes(layout, times, breadth, random.uniform(0.05, 0.35))
    if is_clean:
        frames = [np.insert(own[seen], 4, 0.9, 1) for own, seen in zip(boxes, is_seen, strict=True)]
    else:
        frames = _detect_badly(random, boxes, is_seen, breadth)

    def in_pixels(points: Any) -> np.ndarray:
        return np.reshape(points, (-1, 2))[:, :: -1 if is_turned else 1].ravel() * pixels

    ends = (0, breadth) if is_turned else (breadth, 0)  # so that "in" is forward
    lines = {str(line): in_pixels([line, ends[0], line, ends[1]]).tolist() for line in LINES}
    zone = in_pixels([ZONE[0], 0, ZONE[1], 0, ZONE[1], breadth, ZONE[0], breadth]).tolist()
    frames = [np.column_stack([in_pixels(rows[:, :4]).reshape(-1, 4), rows[:, 4]]) for rows in frames]
    return Scene(layout.rate, times.tolist(), frames, lines, {"zone": zone}, _true_counts(layout.travellers))
