"""KITTI's 2D AP, in percent, by the rules of the official development kit."""

from collections.abc import Sequence

import numpy as np

from pipeline.tasks.boxes.pairs import Boxes, joined, overlapping
from pipeline.types import Prediction, Truth

# The IoU that a match must exceed, and the class that is too alike to count as a mistake.
CLASSES = {"Car": (0.7, "Van"), "Pedestrian": (0.5, "Person_sitting"), "Cyclist": (0.5, "Cyclist")}
# Least height, most occlusion, most truncation.
LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
NAMES = [*CLASSES, "Van", "Person_sitting", "DontCare"]
POINTS = 41

Options = dict[int, list[int]]  # for each true box, in file order, the detections that overlap it enough


def kitti_metrics(truths: Sequence[Truth], predictions: Sequence[Prediction]) -> dict[str, float]:
    wanted, found = Boxes.of(truths, NAMES), Boxes.of(predictions, NAMES)
    scores = joined(prediction.scores for prediction in predictions)
    occlusion, truncation = (joined(truth.detail(name) for truth in truths) for name in ("occlusion", "truncation"))
    true_height = wanted.corners[:, 3] - wanted.corners[:, 1]
    found_height = np.abs(found.corners[:, 3] - found.corners[:, 1]).astype(int)
    true, claim, overlap = overlapping(wanted, found, 0.5)
    region, inside, share = overlapping(wanted, found, 0.5, share_of_b=True)
    metrics = {}
    for name, (limit, neighbour) in CLASSES.items():
        own, ours = wanted.label == NAMES.index(name), found.label == NAMES.index(name)
        if not own.any():
            continue
        dont_care = np.zeros(len(scores), bool)
        dont_care[inside[(wanted.label[region] == NAMES.index("DontCare")) & (share > limit)]] = True
        near = (own | (wanted.label == NAMES.index(neighbour)))[true] & (overlap > limit)
        for level, (least, most_occlusion, most_truncation) in LEVELS.items():
            counted = own & (true_height > least) & (occlusion <= most_occlusion) & (truncation <= most_truncation)
            small = found_height < least
            pairs = np.flatnonzero(near & (ours | small)[claim])
            by_score = _options(true[pairs], claim[pairs], -scores[claim[pairs]])
            by_overlap = _options(true[pairs], claim[pairs], np.where(small[claim[pairs]], 0, -overlap[pairs]))
            hits = [scores[d] for t, d in _match(by_score, set()) if counted[t] and not small[d]]
            precision = np.zeros(POINTS)
            for point, threshold in enumerate(_thresholds(hits, int(counted.sum()))[:POINTS]):
                below = set(claim[pairs][scores[claim[pairs]] < threshold].tolist())
                matched_true, matched = np.array(_match(by_overlap, below), int).reshape(-1, 2).T
                false = ours & ~small & ~dont_care & (scores >= threshold)
                false[matched] = False
                right = (counted[matched_true] & ~small[matched]).sum()
                precision[point] = right / max(right + false.sum(), 1)
            precision = 100 * np.maximum.accumulate(precision[::-1])[::-1]
            metrics[f"{name}/{level}"] = float(precision[1:].mean())
            metrics[f"{name}/{level}_R11"] = float(precision[::4].mean())
    return metrics


def _options(true: np.ndarray, claim: np.ndarray, rank: np.ndarray) -> Options:
    options: Options = {}
    order = np.lexsort((rank, true))
    for box, detection in zip(true[order].tolist(), claim[order].tolist(), strict=True):
        options.setdefault(box, []).append(detection)
    return options


def _match(options: Options, taken: set[int]) -> list[tuple[int, int]]:
    """Give each true box the first of its options that is still free."""
    matches = []
    for box, detections in options.items():
        for detection in detections:
            if detection not in taken:
                taken.add(detection)
                matches.append((box, detection))
                break
    return matches


def _thresholds(hits: list[float], count: int) -> list[float]:
    """The scores of the hits that lie nearest to each step of recall."""
    picked, target = [], 0.0
    for rank, score in enumerate(sorted(hits, reverse=True), 1):
        if rank == len(hits) or (rank + 1) / count - target >= target - rank / count:
            picked.append(score)
            target += 1 / (POINTS - 1)
    return picked
