"""Where tracks are expected, and how well a detection fits one. All times are in seconds.

A place is a box's centre and the logarithms of its width and height. Each of the four has a Kalman filter of its
own, with a steady speed. Noise grows with the box, so nothing depends on the frame's resolution.
"""

from __future__ import annotations

import numpy as np

# Standard deviations, for the centre in box sizes and for the sides as shares.
JITTER = np.array([0.14, 0.08, 0.25, 0.1])  # of a detection
FIRST_SPEED = np.array([2.0, 2.0, 0.25, 0.25])  # in a second, before a track has shown its own
SPEED_CHANGE = np.array([0.35, 0.12, 0.07, 0.07])  # after a second
WANDER = np.array([0.08, 0.08, 0.08, 0.08])  # after a second, beside its speed
BRAKING = 0.3  # further change of the centre's speed after a second, as a share of that speed
# A place times one of these is the logarithm of each of its four parts' squared unit.
TO_SQUARED_SIDES = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [2, 0, 0, 0], [0, 2, 0, 0]], float)
TO_AREA = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [1, 1, 0, 0], [1, 1, 0, 0]], float)
FEW_PAIRS = 2000  # up to here, it is quicker to try them all
MOTION_FIELDS = [(name, "f8", 4) for name in ("place", "last", "speed", "variance", "covariance", "speed_variance")]


def places_of(boxes: np.ndarray) -> np.ndarray:
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-6)
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, np.log(sides)], 1)


def jitter_variance(places: np.ndarray) -> np.ndarray:
    """A detection's centre is as unsure as its box is wide or high."""
    return np.exp(places @ TO_SQUARED_SIDES) * JITTER**2


def _squared_sizes(places: np.ndarray) -> np.ndarray:
    return np.exp(places @ TO_AREA)


def start_motion(tracks: np.ndarray, places: np.ndarray) -> None:
    tracks["place"] = tracks["last"] = places
    tracks["speed"] = tracks["covariance"] = 0
    tracks["variance"] = jitter_variance(places)
    tracks["speed_variance"] = FIRST_SPEED**2 * _squared_sizes(places)


def predict_motion(tracks: np.ndarray, elapsed: float) -> None:
    sizes = _squared_sizes(tracks["place"])
    change = SPEED_CHANGE**2 * sizes * elapsed
    change[:, :2] += BRAKING**2 * elapsed * (tracks["speed"][:, :2] ** 2).sum(1, keepdims=True)
    covariance, speed_variance = tracks["covariance"], tracks["speed_variance"]
    tracks["place"] += tracks["speed"] * elapsed
    tracks["variance"] += elapsed * (2 * covariance + elapsed * (speed_variance + change / 3) + WANDER**2 * sizes)
    covariance += elapsed * (speed_variance + change / 2)
    speed_variance += change


def correct_motion(tracks: np.ndarray, rows: np.ndarray, places: np.ndarray) -> None:
    """Moves those tracks towards the places where they were seen."""
    place, variance, covariance = tracks["place"][rows], tracks["variance"][rows], tracks["covariance"][rows]
    spread = variance + jitter_variance(place)
    gain, speed_gain = variance / spread, covariance / spread
    tracks["last"][rows] = places
    tracks["place"][rows] = place + gain * (places - place)
    tracks["speed"][rows] += speed_gain * (places - place)
    tracks["variance"][rows] = variance * (1 - gain)
    tracks["covariance"][rows] = covariance * (1 - gain)
    tracks["speed_variance"][rows] -= speed_gain * covariance


def pairs_within(centres: np.ndarray, reach: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each centre and each other that is no further than its reach, in x and in y.

    Only a strip around each is looked at, so a crowd doesn't cost the square of its number.
    """
    if len(centres) * len(others) <= FEW_PAIRS:
        is_near = np.abs(centres[:, None, :2] - others[:, :2]) <= reach[:, None, :2]
        rows, columns = (is_near[..., 0] & is_near[..., 1]).nonzero()
        return rows, columns
    order = np.argsort(others[:, 0], kind="stable")
    across = others[order, 0]
    starts = np.searchsorted(across, centres[:, 0] - reach[:, 0])
    counts = np.searchsorted(across, centres[:, 0] + reach[:, 0], "right") - starts
    rows = np.repeat(np.arange(len(centres)), counts)
    columns = order[np.arange(len(rows)) + np.repeat(starts - np.cumsum(counts) + counts, counts)]
    is_near = np.abs(centres[rows, 1] - others[columns, 1]) <= reach[rows, 1]
    return rows[is_near], columns[is_near]


def fitting_pairs(tracks: np.ndarray, places: np.ndarray, gate: float) -> tuple[np.ndarray, ...]:
    """The tracks and places that may lie within the gate: their rows, their distance, and the track's vagueness.

    The distance is squared, in standard deviations. With the vagueness, it makes twice the negative log likelihood.
    """
    jitter = jitter_variance(tracks["place"])
    spread = tracks["variance"] + jitter
    rows, columns = pairs_within(tracks["place"], np.sqrt(gate * spread), places)
    distances = ((places[columns] - tracks["place"][rows]) ** 2 / spread[rows]).sum(1)
    return rows, columns, distances, np.log((spread / jitter).prod(1))[rows]
