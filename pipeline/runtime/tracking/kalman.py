"""The tracker's Kalman filter, and the gating of detections. All times are in seconds.

A measurement is a box's centre and the logarithms of its width and height. Each of the four has a constant-velocity
filter of its own. Noise grows with the box, so nothing depends on the frame's resolution.
"""

import math

import numpy as np

# Standard deviations, for the centre in box sizes and for the sides as shares.
MEASUREMENT_STD = np.array([0.12, 0.1, 0.33, 0.1])  # of a detection
INITIAL_SPEED_STD = np.array([1.8, 1.8, 0.22, 0.22])  # in a second, before a track has shown its own
ACCELERATION_STD = np.array([0.23, 0.15, 0.1, 0.018])  # after a second
DRIFT_STD = 0.032  # after a second, beside its speed
BRAKING_STD = 0.24  # extra change of a speed after a second, as a share of that speed
# A centre that is off by more than this, squared, in standard deviations, may be starting or stopping. Its speed is
# then in doubt by that share of the error, in each interval or at least that time.
MANOEUVRE_GATE, MANOEUVRE_SHARE, MANOEUVRE_SECONDS = 3.0, 0.4, 0.2
MAX_STEP_SECONDS = 0.5  # objects that a slower camera can follow are slow too, so its noise is that of this interval
# A box that shrank to this share of its length before it vanished has gone behind something, or out of the picture.
SLIVER_SHARE, SLIVER_SPEEDUP = 0.6, 1.5  # only its rear moved then, so its centre seemed slower than it is
SLIVER_PLACE_STD, SLIVER_SIDE_STD = 0.35, 0.3  # of where it comes out, as a share of its hidden length; of its length
SHRINK_RATE = 0.2  # in a second: what perspective can do to a whole object
MAX_BRUTE_FORCE_PAIRS = 2000  # up to here, it is quicker to try them all
KALMAN_FIELDS = [
    *((name, "f8", 4) for name in ("mean", "measured", "speed", "variance", "covariance", "speed_variance")),
    ("sides", "f8", 2),  # as filtered when it was last seen, since a prediction of them can run away
    ("whole_sides", "f8", 2),  # the largest of late
    ("is_beyond", "?"),  # whether it is expected beyond an occluder
]


def measure_boxes(boxes: np.ndarray) -> np.ndarray:
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-6)
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, np.log(sides)], 1)


def tempo(elapsed: float) -> float:
    """Return the factor on the speeds to expect between frames that are so far apart."""
    return MAX_STEP_SECONDS / max(elapsed, MAX_STEP_SECONDS)


def squared_sizes(tracks: np.ndarray) -> np.ndarray:
    """Return the square of each part's unit: the box's area for its centre, and 1 for its sides."""
    units = np.ones((len(tracks), 4))
    units[:, :2] = tracks["sides"].prod(1, keepdims=True)
    return units


def squared_speeds(tracks: np.ndarray) -> np.ndarray:
    return (tracks["speed"][:, :2] ** 2).sum(1)


def measurement_variance(sides: np.ndarray) -> np.ndarray:
    """Return the noise of detections. A centre is as unsure as its box is wide or high."""
    return (np.concatenate([sides, np.ones_like(sides)], 1) * MEASUREMENT_STD) ** 2


def kalman_init(tracks: np.ndarray, measurements: np.ndarray, speed_std: np.ndarray = INITIAL_SPEED_STD) -> None:
    tracks["mean"] = tracks["measured"] = measurements
    tracks["sides"] = tracks["whole_sides"] = np.exp(measurements[:, 2:])
    tracks["speed"] = tracks["covariance"] = tracks["is_beyond"] = 0
    tracks["variance"] = measurement_variance(tracks["sides"])
    tracks["speed_variance"] = speed_std**2 * squared_sizes(tracks)


def kalman_predict(tracks: np.ndarray, elapsed: float) -> None:
    sizes, slowing = squared_sizes(tracks), tempo(elapsed)
    speeds = tracks["speed"] ** 2
    speeds[:, :2] = squared_speeds(tracks)[:, None]  # a centre may also turn
    change = (ACCELERATION_STD**2 * slowing**2 * sizes + BRAKING_STD**2 * speeds) * slowing * elapsed
    covariance, speed_variance, drift = tracks["covariance"], tracks["speed_variance"], DRIFT_STD**2 * slowing * sizes
    tracks["mean"] += tracks["speed"] * elapsed
    tracks["variance"] += elapsed * (2 * covariance + elapsed * (speed_variance + change / 3) + drift)
    covariance += elapsed * (speed_variance + change / 2)
    speed_variance += change


def kalman_update(tracks: np.ndarray, rows: np.ndarray, measurements: np.ndarray, elapsed: float) -> None:
    """Move those tracks towards their measurements."""
    mean, variance, covariance = (tracks[field][rows] for field in ("mean", "variance", "covariance"))
    # Where a sliver shows again says nothing of its speed: if it was only missed, it would seem to have turned back.
    mean = np.where(tracks["is_beyond"][rows, None], measurements, mean)
    tracks["is_beyond"][rows] = False
    innovation_variance = variance + measurement_variance(tracks["sides"][rows])
    gain, speed_gain = variance / innovation_variance, covariance / innovation_variance
    tracks["measured"][rows] = measurements
    tracks["mean"][rows] = mean + gain * (measurements - mean)
    tracks["sides"][rows] = sides = np.exp(tracks["mean"][rows, 2:])
    tracks["whole_sides"][rows] = np.maximum(tracks["whole_sides"][rows] * math.exp(-SHRINK_RATE * elapsed), sides)
    tracks["speed"][rows] += speed_gain * (measurements - mean)
    tracks["variance"][rows] = variance * (1 - gain)
    tracks["covariance"][rows] = covariance * (1 - gain)
    tracks["speed_variance"][rows] -= speed_gain * covariance
    errors = (measurements - mean)[:, :2] ** 2
    errors *= errors > MANOEUVRE_GATE * innovation_variance[:, :2]
    tracks["speed_variance"][rows, :2] += errors * (MANOEUVRE_SHARE / max(elapsed, MANOEUVRE_SECONDS)) ** 2


def are_slivers(tracks: np.ndarray) -> np.ndarray:
    return (np.exp(tracks["measured"][:, 2:]) < SLIVER_SHARE * tracks["whole_sides"]).any(1)


def expect_beyond_occluder(tracks: np.ndarray, rows: np.ndarray) -> None:
    """Move on those of the vanished tracks that were slivers: the rear showed last, and the front will show next."""
    for row in rows.tolist():
        track = tracks[row]
        axis = int(abs(track["speed"][1]) > abs(track["speed"][0]))
        shown, whole = math.exp(track["measured"][axis + 2]), track["whole_sides"][axis]
        if shown < SLIVER_SHARE * whole:
            track["mean"][axis] += math.copysign(whole - shown, track["speed"][axis])
            track["variance"][axis] += (SLIVER_PLACE_STD * (whole - shown)) ** 2
            track["is_beyond"] = True
            track["speed"][axis] *= SLIVER_SPEEDUP
            track["mean"][axis + 2], track["speed"][axis + 2] = track["measured"][axis + 2], 0
            track["variance"][axis + 2] += SLIVER_SIDE_STD**2


def pairs_within(centres: np.ndarray, reach: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of each centre and each other that is no further than its reach, in x and in y.

    Only a strip around each is looked at, so a crowd doesn't cost the square of its number.
    """
    if len(centres) * len(others) <= MAX_BRUTE_FORCE_PAIRS:
        is_near = np.abs(centres[:, None, :2] - others[:, :2]) <= reach[:, None, :2]
        rows, columns = (is_near[..., 0] & is_near[..., 1]).nonzero()
        return rows, columns
    order = np.argsort(others[:, 0], kind="stable")
    xs = others[order, 0]
    starts = np.searchsorted(xs, centres[:, 0] - reach[:, 0])
    counts = np.searchsorted(xs, centres[:, 0] + reach[:, 0], "right") - starts
    rows = np.repeat(np.arange(len(centres)), counts)
    columns = order[np.arange(len(rows)) + np.repeat(starts - np.cumsum(counts) + counts, counts)]
    is_near = np.abs(centres[rows, 1] - others[columns, 1]) <= reach[rows, 1]
    return rows[is_near], columns[is_near]


def gated_pairs(tracks: np.ndarray, measurements: np.ndarray, gate: float) -> tuple[np.ndarray, ...]:
    """Return the tracks and measurements that may lie within the gate: rows, distance, and the track's uncertainty.

    The distance is Mahalanobis', squared. With the uncertainty, it makes twice the negative log likelihood.
    """
    noise = measurement_variance(tracks["sides"])
    innovation_variance = tracks["variance"] + noise
    rows, columns = pairs_within(tracks["mean"], np.sqrt(gate * innovation_variance), measurements)
    distances = ((measurements[columns] - tracks["mean"][rows]) ** 2 / innovation_variance[rows]).sum(1)
    return rows, columns, distances, np.log((innovation_variance / noise).prod(1))[rows]
