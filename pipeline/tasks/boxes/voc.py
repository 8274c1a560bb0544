"""PASCAL VOC's AP at an IoU of 0.5: over all points, and over the 11 points of 2007."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.tasks.boxes.pairs import Boxes, joined, overlapping
from pipeline.types import Prediction, Truth

IOU = 0.5


@dataclass
class Matches:
    wanted: Boxes
    found: Boxes
    scores: np.ndarray
    counted: np.ndarray  # the true boxes that can be missed
    hit: np.ndarray  # for each detection
    false: np.ndarray

    def curve(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """Recall, and precision made non-increasing, as the threshold falls."""
        rows = np.flatnonzero((self.found.label == label) & (self.hit | self.false))
        hits = np.cumsum(self.hit[rows[np.argsort(-self.scores[rows], kind="stable")]])
        precision = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
        return hits / (self.counted & (self.wanted.label == label)).sum(), precision

    def labels(self) -> list[int]:
        return np.unique(self.wanted.label[self.counted]).tolist()


def match(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str], pad: int = 0) -> Matches:
    """Each detection claims the true box of its class that it overlaps most; the best-scoring claim is the hit."""
    wanted, found = Boxes.of(truths, classes), Boxes.of(predictions, classes)
    wanted.corners[:, 2:] += pad
    found.corners[:, 2:] += pad
    scores, ignored = joined(p.scores for p in predictions), joined(truth.ignored for truth in truths)
    true, claim, overlap = overlapping(wanted, found, IOU)
    order = np.lexsort((-overlap, claim))
    order = order[wanted.label[true[order]] == found.label[claim[order]]]
    order = order[np.unique(claim[order], return_index=True)[1]]
    order = order[np.argsort(-scores[claim[order]], kind="stable")]
    true, claim = true[order], claim[order]
    hit, excused = np.zeros((2, len(scores)), bool)
    hit[claim[np.unique(true, return_index=True)[1]]] = True
    excused[claim[ignored[true]]] = True
    hit &= ~excused
    if (crowd := joined(truth.detail("crowd") for truth in truths) > 0).any():
        region, inside, _ = overlapping(wanted, found, IOU, share_of_b=True)
        excused[inside[crowd[region] & (wanted.label[region] == found.label[inside])]] = True
    return Matches(wanted, found, scores, ~ignored & (wanted.label >= 0), hit, ~hit & ~excused & (found.label >= 0))


def voc_metrics(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]) -> dict[str, float]:
    matches = match(truths, predictions, classes, pad=1)  # VOC's kit counts both end pixels of a side
    all_points, eleven = {}, []
    for label in matches.labels():
        recall, precision = matches.curve(label)
        all_points[f"{classes[label]}/VOC_AP"] = float(np.diff(recall, prepend=0) @ precision)
        eleven.append(np.append(precision, 0)[np.searchsorted(recall, np.arange(11) / 10)].mean())
    if not eleven:
        return {}
    return {"VOC_AP": float(np.mean(list(all_points.values()))), "VOC_AP07": float(np.mean(eleven)), **all_points}
