"""A detector's error analysis at its thresholds: curves, confusion, mistakes and doubtful labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.geometry import box_area
from pipeline.tasks.boxes.matching import MIN_FIT, MIN_TOUCHING_IOU, UNPAIRED, Matches, take_greedily
from pipeline.tasks.boxes.thresholds import precision_recall_f1
from pipeline.tasks.metrics import GRID
from pipeline.tasks.worst_images import LABEL_FAULT, Mistake, select_worst_images
from pipeline.types import Details, LabelFault, RecallBySize, Truth

SIZE_EDGES = 2.0 ** np.arange(-10, 0.5, 0.5)  # of the bins of objects, in shares of their image's longer side
RIGHT, WRONG_CLASS, MISFIT, MISSED, FALSE = "right", "wrong class", "misfit", "missed", "false"
MIN_TRUSTED_F1 = 0.5  # of a model whose word counts against a label


class Outcome(NamedTuple):
    """What became of a true object, of a detection, or of both together."""

    kind: str
    gt: int = UNPAIRED
    detection: int = UNPAIRED


def find_outcomes(matches: Matches, is_shown: np.ndarray) -> list[Outcome]:
    """Return the outcome of each counted object and each shown detection."""
    right = np.flatnonzero(is_shown & matches.is_tp)
    outcomes = [Outcome(RIGHT, *rows) for rows in zip(matches.gt_of[right].tolist(), right.tolist(), strict=True)]
    is_free_gt, is_free_det = matches.is_counted.copy(), is_shown & matches.is_fp
    is_free_gt[matches.gt_of[right]] = False
    pairs = matches.pairs
    is_same_class = matches.gt.label[pairs.gt] == matches.detections.label[pairs.detection]
    for kind, is_such, closeness in (
        (WRONG_CLASS, ~is_same_class & (pairs.fit >= MIN_FIT), pairs.fit),
        (MISFIT, is_same_class & (pairs.iou >= MIN_TOUCHING_IOU), pairs.iou),
    ):
        rows = np.flatnonzero(is_such & is_free_gt[pairs.gt] & is_free_det[pairs.detection])
        rows = rows[np.argsort(-closeness[rows], kind="stable")]
        rows = rows[take_greedily(pairs.gt[rows], pairs.detection[rows])]
        is_free_gt[pairs.gt[rows]] = is_free_det[pairs.detection[rows]] = False
        outcomes += [Outcome(kind, int(pairs.gt[row]), int(pairs.detection[row])) for row in rows]
    outcomes += [Outcome(MISSED, gt=row) for row in np.flatnonzero(is_free_gt).tolist()]
    return outcomes + [Outcome(FALSE, detection=row) for row in np.flatnonzero(is_free_det).tolist()]


def to_mistake(matches: Matches, outcome: Outcome, classes: Sequence[str], misfit: str) -> Mistake:
    """Return a wrong outcome in words. One with both a label and an answer weighs as a miss and a false answer do."""
    kind, gt, detection = outcome
    if kind == FALSE:
        said = classes[matches.detections.label[detection]]
        return Mistake(int(matches.detections.image[detection]), kind, (said,), 1, f"false {said}")
    image, label = int(matches.gt.image[gt]), classes[matches.gt.label[gt]]
    if kind == MISSED:
        return Mistake(image, kind, (label,), 1, f"missed {label}")
    if kind == MISFIT:
        return Mistake(image, misfit, (label,), 2, f"{label}: {misfit}")
    said = classes[matches.detections.label[detection]]
    return Mistake(image, kind, (label, said), 2, f"{label} taken for {said}")


def analyse_errors(
    matches: Matches, is_shown: np.ndarray, truths: Sequence[Truth], classes: Sequence[str], misfit: str
) -> Details:
    """Return what the report shows of a detector. `is_shown` says which detections reach their thresholds."""
    files, outcomes = [truth.file for truth in truths], find_outcomes(matches, is_shown)
    wrong = [outcome for outcome in outcomes if outcome.kind != RIGHT]
    mistakes = [to_mistake(matches, outcome, classes, misfit) for outcome in wrong]

    right, false = matches.scores[matches.is_tp], matches.scores[matches.is_fp]
    gt_count = int(matches.is_counted.sum())
    shown = right[is_shown[matches.is_tp]], false[is_shown[matches.is_fp]]
    precision, recall, f1 = precision_recall_f1(*shown, gt_count, np.zeros(1))[:, 0].tolist()
    by_threshold = precision_recall_f1(right, false, gt_count, GRID).round(4).tolist()
    faults = _find_label_faults(matches, wrong, classes, files) if f1 >= MIN_TRUSTED_F1 else []
    for fault in faults:
        note = f"{fault['said']} ({fault['score']:.2f}), labelled {fault['label'] or 'as nothing'}"
        mistakes.append(Mistake(fault["index"], LABEL_FAULT, (fault["said"],), fault["score"], note, is_aside=True))
    curves = matches.pr_curves()
    return {
        "curves": {classes[label]: curve.precision_at(GRID).round(4).tolist() for label, curve in curves.items()},
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "by_threshold": dict(zip(("precision", "recall", "f1"), by_threshold, strict=True)),
        "confusion": {"names": [*classes, "background"], "counts": _confusion(matches, outcomes, len(classes))},
        "sizes": _recall_by_size(matches, matches.gt_of[is_shown & matches.is_tp], truths),
        "label_faults": faults,
        **select_worst_images(mistakes, files),
    }


def _confusion(matches: Matches, outcomes: Sequence[Outcome], background: int) -> list[list[int]]:
    """Count the outcomes by true and by predicted class. A misfit is both a miss and a false answer."""
    gt_labels, det_labels = (np.append(side.label, background) for side in (matches.gt, matches.detections))
    counts = np.zeros((background + 1, background + 1), int)
    for kind, gt, detection in outcomes:  # UNPAIRED picks the last label, which is the background
        if kind == MISFIT:
            counts[gt_labels[gt], background] += 1
            counts[background, det_labels[detection]] += 1
        else:
            counts[gt_labels[gt], det_labels[detection]] += 1
    return counts.tolist()


def _recall_by_size(matches: Matches, found_rows: np.ndarray, truths: Sequence[Truth]) -> RecallBySize:
    longer_sides = np.array([max(*truth.size, 1) for truth in truths])[matches.gt.image]
    sizes = np.sqrt(box_area(matches.gt.xyxy)) / longer_sides
    counts, found = (np.histogram(sizes[rows], [0, *SIZE_EDGES])[0] for rows in (matches.is_counted, found_rows))
    return {"edges": SIZE_EDGES.round(5).tolist(), "counts": counts.tolist(), "found": found.tolist()}


def _find_label_faults(
    matches: Matches, wrong: Sequence[Outcome], classes: Sequence[str], files: Sequence[str]
) -> list[LabelFault]:
    """Return the detections on another class's object, or on nothing labelled, that outscore half of the right ones."""
    gt, detections = matches.gt, matches.detections
    median_tp_score = np.median(matches.scores[matches.is_tp])
    touching = set(matches.pairs.detection[matches.pairs.iou >= MIN_TOUCHING_IOU].tolist())
    faults: list[LabelFault] = [
        {
            "index": int(detections.image[det_row]),
            "label": None if gt_row == UNPAIRED else classes[gt.label[gt_row]],
            "said": classes[detections.label[det_row]],
            "score": float(matches.scores[det_row]),
            "box": detections.xyxy[det_row].round().tolist(),
            "file": files[detections.image[det_row]],
        }
        for kind, gt_row, det_row in wrong
        if kind == WRONG_CLASS or (kind == FALSE and det_row not in touching)
        if matches.scores[det_row] > median_tp_score
    ]
    return sorted(faults, key=lambda fault: -fault["score"])
