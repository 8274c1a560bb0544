"""The sequence in the test vectors: a few seconds that take a tracker and a counter through each of their rules."""

import numpy as np

from pipeline.runtime.tracking.sequence import track_sequence
from pipeline.runtime.vectors import Records

HEIGHT, WIDTH, THRESHOLD = 240, 320, 0.5
LINE = [160, 30, 150, 170]
ZONE = [200, 20, 310, 40, 290, 230, 240, 120, 190, 200]
NUM_OBJECTS, NUM_FRAMES = 14, 60


def tracking_case() -> Records:
    """Return a case where objects of two classes cross and meet, and some are missed, weak, mislabelled or doubled."""
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.choice([0.04, 0.13, 0.5], NUM_FRAMES, p=[0.3, 0.6, 0.1]))
    midpoints = rng.uniform([120, 20], [220, 220], (NUM_OBJECTS, 2))
    velocities = rng.uniform([-90, -20], [90, 20], (NUM_OBJECTS, 2))
    half_sizes = rng.uniform(8, 20, (NUM_OBJECTS, 2))
    midpoint_times = rng.uniform(0, times[-1], NUM_OBJECTS)
    rows = []
    for seconds in times:
        for index in np.flatnonzero(np.abs(seconds - midpoint_times) < 2):
            centre = midpoints[index] + velocities[index] * (seconds - midpoint_times[index])
            for copy in range(rng.choice(3, p=[0.15, 0.75, 0.1])):
                box = np.concatenate([centre - half_sizes[index], centre + half_sizes[index]]) + rng.normal(0, 1, 4)
                label = (index + copy + (rng.random() < 0.2)) % 2
                rows.append([seconds, label, 1 - 0.95 * rng.random() ** 2.5, *box])
    parts = {"case": [HEIGHT, WIDTH, THRESHOLD], "sequence": rows, "line": LINE, "zone": ZONE}
    case = {name: np.array(values, "<f4").tobytes() for name, values in parts.items()}
    return case | track_sequence(case)
