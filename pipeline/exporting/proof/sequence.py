"""The sequence in the test vectors: a few seconds that take a tracker and a counter through each of their rules."""

import numpy as np

from pipeline.runtime.tracking.sequence import follow_sequence
from pipeline.runtime.vectors import Records

HEIGHT, WIDTH, THRESHOLD = 240, 320, 0.5
LINE = [160, 30, 150, 170]
ZONE = [200, 20, 310, 40, 290, 230, 240, 120, 190, 200]
OBJECTS, FRAMES = 14, 60


def sequence_case() -> Records:
    """Objects of two classes cross and meet, in uneven frames. Some are missed, weak, mislabelled or seen twice."""
    random = np.random.default_rng(0)
    times = np.cumsum(random.choice([0.04, 0.13, 0.5], FRAMES, p=[0.3, 0.6, 0.1]))
    middles = random.uniform([120, 20], [220, 220], (OBJECTS, 2))
    speeds = random.uniform([-90, -20], [90, 20], (OBJECTS, 2))
    halves = random.uniform(8, 20, (OBJECTS, 2))
    moments = random.uniform(0, times[-1], OBJECTS)
    rows = []
    for seconds in times:
        for number in np.flatnonzero(np.abs(seconds - moments) < 2):
            centre = middles[number] + speeds[number] * (seconds - moments[number])
            for copy in range(random.choice(3, p=[0.15, 0.75, 0.1])):
                box = np.concatenate([centre - halves[number], centre + halves[number]]) + random.normal(0, 1, 4)
                label = (number + copy + (random.random() < 0.2)) % 2
                rows.append([seconds, label, 1 - 0.95 * random.random() ** 2.5, *box])
    parts = {"case": [HEIGHT, WIDTH, THRESHOLD], "sequence": rows, "line": LINE, "zone": ZONE}
    case = {name: np.array(values, "<f4").tobytes() for name, values in parts.items()}
    return case | follow_sequence(case)
