"""A detector's score threshold, and its error analysis: curves, confusion, mistakes and doubtful labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from pipeline.geometry import box_area
from pipeline.log import log
from pipeline.tasks.boxes.matching import MATCH_IOU, Matches, match_boxes, overlapping_pairs
from pipeline.tasks.evaluator import LABEL_FAULT, Mistake, select_worst_images
from pipeline.tasks.metrics import GRID
from pipeline.types import Details, LabelFault, Prediction, RecallBySize, Truth

SIZE_EDGES = 2.0 ** np.arange(-10, 0.5, 0.5)  # of the bins of objects, in shares of their image's longer side
MIN_TOUCHING_IOU = 0.1  # under this, a detection has nothing to do with a true box
UNPAIRED = -1


def fit_threshold(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str], goal: str, target: float
) -> float | None:
    """Return the score threshold that meets the goal over all classes, or None if no detection is right."""
    matches = match_boxes(truths, predictions, classes)
    if not matches.is_tp.any():
        return None
    scores = np.unique(matches.scores[matches.is_tp | matches.is_fp])[::-1]
    precision, recall, f1 = _precision_recall_f1(matches, scores)
    is_reached = {"f1": f1 == f1.max(), "precision": precision >= target, "recall": recall >= target}[goal]
    if not is_reached.any():
        values = precision if goal == "precision" else recall
        log.warning(f"no threshold gives a {goal} of {target} in validation; the nearest is {values.max():.3f}")
        is_reached = values == values.max()
    best = int(np.where(is_reached, recall if goal == "precision" else precision, -1).argmax())
    # Halfway to the next score, so that rounding moves no box across it.
    return float((scores[best] + np.append(scores, 0)[best + 1]) / 2)


def analyse_errors(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str], threshold: float
) -> Details:
    """Return what the report shows of a detector at that score threshold."""
    matches, files = match_boxes(truths, predictions, classes), [truth.file for truth in truths]
    gt_rows, det_rows = _pair_by_iou(matches, matches.scores >= threshold)
    background = len(classes)  # appended as the last label, which UNPAIRED picks
    gt_labels = np.append(matches.gt.label, background)[gt_rows]
    det_labels = np.append(matches.detections.label, background)[det_rows]
    confusion = np.zeros((background + 1, background + 1), int)
    np.add.at(confusion, (gt_labels, det_labels), 1)

    is_wrong = gt_labels != det_labels
    wrong_pairs = list(zip(gt_rows[is_wrong].tolist(), det_rows[is_wrong].tolist(), strict=True))
    mistakes = [_to_mistake(matches, gt_row, det_row, classes) for gt_row, det_row in wrong_pairs]
    tallies = defaultdict[int, Counter[str]](Counter)
    for mistake in mistakes:
        tallies[mistake.image][mistake.kind] += 1
    faults = _find_label_faults(matches, wrong_pairs, classes, files)
    mistakes += [Mistake(fault["index"], LABEL_FAULT, fault["said"], fault["score"]) for fault in faults]

    def describe(image: int) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in tallies[image].items())

    curves = matches.pr_curves()
    precision, recall, f1 = _precision_recall_f1(matches, np.array([threshold]))[:, 0].tolist()
    by_threshold = _precision_recall_f1(matches, GRID).round(4).tolist()
    return {
        "curves": {classes[label]: curve.precision_at(GRID).round(4).tolist() for label, curve in curves.items()},
        "threshold": threshold,
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "by_threshold": dict(zip(("precision", "recall", "f1"), by_threshold, strict=True)),
        "confusion": {"names": [*classes, "background"], "counts": confusion.tolist()},
        "sizes": _recall_by_size(matches, gt_rows[~is_wrong], truths),
        "label_faults": faults,
        "worst": select_worst_images(mistakes, files, describe),
    }


def match_outcomes(truth: Truth, prediction: Prediction, classes: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return whether each label of one image was found, missed or ignored, and each box right, false or ignored."""
    matches = match_boxes([truth], [prediction], classes)
    gt_outcomes = ["missed" if is_counted else "ignored" for is_counted in matches.is_counted]
    det_outcomes = ["false" if is_counted else "ignored" for is_counted in matches.is_tp | matches.is_fp]
    for gt_row, det_row in _pair_by_iou(matches, np.ones(len(det_outcomes), bool)).T:
        if UNPAIRED not in (gt_row, det_row) and matches.gt.label[gt_row] == matches.detections.label[det_row]:
            gt_outcomes[gt_row], det_outcomes[det_row] = "found", "right"
    return gt_outcomes, det_outcomes


def _precision_recall_f1(matches: Matches, thresholds: np.ndarray) -> np.ndarray:
    """Return those three rows, with a column for each score threshold."""
    tp = matches.is_tp.sum() - np.searchsorted(np.sort(matches.scores[matches.is_tp]), thresholds)
    fp = matches.is_fp.sum() - np.searchsorted(np.sort(matches.scores[matches.is_fp]), thresholds)
    gt_count, det_count = max(matches.is_counted.sum(), 1), tp + fp
    precision = np.where(det_count > 0, tp / det_count.clip(1), 1)
    return np.array([precision, tp / gt_count, 2 * tp / (det_count + gt_count)])


def _pair_by_iou(matches: Matches, is_shown: np.ndarray) -> np.ndarray:
    """Pair true boxes with the shown detections, those of one class first. Return the rows of both, or UNPAIRED."""
    gt_rows, det_rows, iou = overlapping_pairs(matches.gt, matches.detections, MATCH_IOU)
    is_free_gt = matches.is_counted.copy()
    is_free_det = is_shown & (matches.is_tp | matches.is_fp)
    order = np.lexsort((-iou, matches.gt.label[gt_rows] != matches.detections.label[det_rows]))
    pairs = []
    for gt_row, det_row in zip(gt_rows[order], det_rows[order], strict=True):
        if is_free_gt[gt_row] and is_free_det[det_row]:
            is_free_gt[gt_row] = is_free_det[det_row] = False
            pairs.append((gt_row, det_row))
    pairs += [(row, UNPAIRED) for row in np.flatnonzero(is_free_gt)]
    pairs += [(UNPAIRED, row) for row in np.flatnonzero(is_free_det)]
    return np.array(pairs, int).reshape(-1, 2).T


def _recall_by_size(matches: Matches, found_rows: np.ndarray, truths: Sequence[Truth]) -> RecallBySize:
    longer_sides = np.array([max(*truth.size, 1) for truth in truths])[matches.gt.image]
    sizes = np.sqrt(box_area(matches.gt.xyxy)) / longer_sides
    counts, found = (np.histogram(sizes[rows], [0, *SIZE_EDGES])[0] for rows in (matches.is_counted, found_rows))
    return {"edges": SIZE_EDGES.round(5).tolist(), "counts": counts.tolist(), "found": found.tolist()}


def _to_mistake(matches: Matches, gt_row: int, det_row: int, classes: Sequence[str]) -> Mistake:
    if gt_row == UNPAIRED:
        return Mistake(int(matches.detections.image[det_row]), "false", classes[matches.detections.label[det_row]], 1.0)
    kind = "missed" if det_row == UNPAIRED else "wrong class"
    return Mistake(int(matches.gt.image[gt_row]), kind, classes[matches.gt.label[gt_row]], 1.0)


def _find_label_faults(
    matches: Matches, wrong_pairs: Sequence[tuple[int, int]], classes: Sequence[str], files: Sequence[str]
) -> list[LabelFault]:
    """Return the detections on another class's object, or on nothing labelled, that outscore half of the right ones."""
    gt, detections = matches.gt, matches.detections
    median_tp_score = np.median(matches.scores[matches.is_tp]) if matches.is_tp.any() else np.inf
    touching = set(overlapping_pairs(gt, detections, MIN_TOUCHING_IOU)[1].tolist())
    faults: list[LabelFault] = [
        {
            "index": int(detections.image[det_row]),
            "label": None if gt_row == UNPAIRED else classes[gt.label[gt_row]],
            "said": classes[detections.label[det_row]],
            "score": float(matches.scores[det_row]),
            "box": detections.xyxy[det_row].round().tolist(),
            "file": files[detections.image[det_row]],
        }
        for gt_row, det_row in wrong_pairs
        if det_row != UNPAIRED and matches.scores[det_row] > median_tp_score
        if gt_row != UNPAIRED or det_row not in touching
    ]
    return sorted(faults, key=lambda fault: -fault["score"])
