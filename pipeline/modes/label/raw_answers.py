"""From a teacher's raw answer, which has even its faint guesses, to the answer under a class map and thresholds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from pipeline.data.formats.shapes import box_corners
from pipeline.runtime.iou import rotated_iou
from pipeline.runtime.nms import greedy_nms
from pipeline.types import Answer

OBJECT_FIELDS = ("labels", "scores", "boxes", "corners", "keypoints", "masks", "areas")
NewNames = Mapping[str, str | None]  # for each of the teacher's classes. None drops it


def select_by_score(raw: Answer, names: NewNames, thresholds: Mapping[str, float], nms_iou: float) -> Answer:
    """Keep what reaches its own class's threshold, but only the better of two merged classes' finds of one object."""
    labels = raw["labels"]
    rows = [row for row, label in enumerate(labels) if names[label] and raw["scores"][row] >= thresholds.get(label, 0)]
    old, new = np.array([labels[row] for row in rows]), [names[labels[row]] for row in rows]
    if "boxes" in raw and rows:
        outlines = [raw["corners"][row] if "corners" in raw else box_corners(raw["boxes"][row]) for row in rows]
        corners = np.array(outlines).reshape(-1, 4, 2)

        def suppresses(better: np.ndarray, worse: np.ndarray) -> np.ndarray:
            return (old[better] != old[worse]) & (rotated_iou(corners[better], corners[worse]) > nms_iou)

        kept = greedy_nms(np.array(new), corners, suppresses, len(rows))
    else:
        kept = [new.index(name) for name in dict.fromkeys(new)]
    return _take(raw, [rows[place] for place in kept], labels=[new[place] for place in kept])


def select_by_softmax(raw: Answer, names: NewNames, threshold: float) -> Answer:
    """Give each box, or the photo, its best class. Merged classes add up their scores."""
    shares: dict[tuple[float, ...], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    first_rows: dict[tuple[float, ...], int] = {}
    for row, (label, score) in enumerate(zip(raw["labels"], raw["scores"], strict=True)):
        if name := names[label]:
            place = tuple(raw["boxes"][row]) if "boxes" in raw else ()
            first_rows.setdefault(place, row)
            shares[place][name] += score
    best = [(*max(own.items(), key=lambda pair: pair[1]), first_rows[place]) for place, own in shares.items()]
    best = sorted((found for found in best if found[1] >= threshold), key=lambda found: -found[1])
    labels, scores, rows = ([found[column] for found in best] for column in range(3))
    return _take(raw, cast(list[int], rows), labels=labels, scores=scores)


def _take(raw: Mapping[str, Any], rows: Sequence[int], **fields: object) -> Answer:
    return cast(Answer, {name: [raw[name][row] for row in rows] for name in OBJECT_FIELDS if name in raw} | fields)
