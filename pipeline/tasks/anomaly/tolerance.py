"""How a test's verdicts hold up when its photos are changed, one kind of change at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.progress import progress_bar
from pipeline.tasks.anomaly.changes import Change
from pipeline.types import Answer, Row, Tolerance, ToleranceRow

# Of each kind, the first is the default tolerance, and the second about twice that.
CHANGES = {
    "none": Change(),
    "shifted by 3%": Change(shift=(0.03, 0.03)),
    "shifted by 6%": Change(shift=(0.06, 0.06)),
    "turned by 5°": Change(turn=5),
    "turned by 10°": Change(turn=10),
    "25% darker": Change(gain=0.75),
    "50% darker": Change(gain=0.5),
    "25% brighter": Change(gain=1.25),
    "50% brighter": Change(gain=1.5),
    "noise of 3 levels": Change(noise=3),
    "noise of 6 levels": Change(noise=6),
    "blurred by 1 pixel": Change(blur=1),
    "blurred by 2 pixels": Change(blur=2),
    "JPEG at quality 80": Change(quality=80),
    "JPEG at quality 50": Change(quality=50),
    "3%, 5°, 25% darker, noise 3, blur 1 and JPEG 80": Change((0.03, 0.03), 5, gain=0.75, blur=1, noise=3, quality=80),
}


def measure_tolerance(
    rows: Sequence[Row], max_photos: int, read: Callable[[int], np.ndarray], predict: Callable[[np.ndarray], Answer]
) -> Tolerance:
    """Try each change on up to so many good photos, and as many faulty ones. `read` gives a row's photo."""
    is_faulty = np.array([row["truth"].labels == ["defect"] for row in rows])
    good, faulty = (_spread(np.flatnonzero(side), max_photos) for side in (~is_faulty, is_faulty))
    flagged, unusable = np.zeros((2, len(rows), len(CHANGES)), bool)
    with progress_bar("tolerance", len(good) + len(faulty)) as advance:
        for index in (*good, *faulty):
            photo, rng = read(index), np.random.default_rng(index)
            for column, change in enumerate(CHANGES.values()):
                answer = predict(change.apply(photo, rng))
                flagged[index, column], unusable[index, column] = answer["anomaly"] >= 1, answer.get("unusable")
            advance()
    counts = flagged[good].sum(0).tolist(), flagged[faulty].sum(0).tolist(), unusable.sum(0).tolist()
    changes = [
        ToleranceRow(change=name, false_alarms=false_alarms, found=found, unusable=num_unusable)
        for name, false_alarms, found, num_unusable in zip(CHANGES, *counts, strict=True)
    ]
    return Tolerance(good=len(good), faulty=len(faulty), changes=changes)


def _spread(indices: np.ndarray, count: int) -> list[int]:
    """Return some from all over the list, so that each kind of defect has its share."""
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).round().astype(int)].tolist()
