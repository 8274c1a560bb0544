"""KITTI's 2D AP, in percent, by the rules of the official development kit."""

from collections.abc import Sequence

import numpy as np

from pipeline.tasks.boxes.matching import FlatBoxes, flat_detail, overlapping_pairs
from pipeline.types import Metrics, Prediction, Truth

# The IoU that a match must exceed, and the class that is too alike to count as a mistake.
CLASSES = {"Car": (0.7, "Van"), "Pedestrian": (0.5, "Person_sitting"), "Cyclist": (0.5, "Cyclist")}
# The minimum height, the maximum occlusion and the maximum truncation.
DIFFICULTIES = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
NAMES = [*CLASSES, "Van", "Person_sitting", "DontCare"]
RECALL_POINTS = 41

Candidates = dict[int, list[int]]  # for each true box, in file order, the detections that overlap it enough


def kitti_metrics(truths: Sequence[Truth], predictions: Sequence[Prediction]) -> Metrics:
    """Return the AP of each class at each difficulty, over 40 points of recall and over 11."""
    gt, detections = FlatBoxes.of(truths, NAMES), FlatBoxes.of(predictions, NAMES)
    scores = np.concatenate([prediction.scores for prediction in predictions])
    occlusion, truncation = flat_detail(truths, "occlusion"), flat_detail(truths, "truncation")
    gt_height = gt.xyxy[:, 3] - gt.xyxy[:, 1]
    det_height = np.abs(detections.xyxy[:, 3] - detections.xyxy[:, 1]).astype(int)
    gt_rows, det_rows, iou = overlapping_pairs(gt, detections, 0.5)
    regions, inside, share_inside = overlapping_pairs(gt, detections, 0.5, crowd=True)
    metrics = {}
    for name, (min_iou, neighbour) in CLASSES.items():
        is_class_gt, is_class_det = gt.label == NAMES.index(name), detections.label == NAMES.index(name)
        if not is_class_gt.any():
            continue
        is_dont_care = np.zeros(len(scores), bool)
        is_dont_care[inside[(gt.label[regions] == NAMES.index("DontCare")) & (share_inside > min_iou)]] = True
        is_near = (is_class_gt | (gt.label == NAMES.index(neighbour)))[gt_rows] & (iou > min_iou)
        for difficulty, (min_height, max_occlusion, max_truncation) in DIFFICULTIES.items():
            is_visible = (gt_height > min_height) & (occlusion <= max_occlusion) & (truncation <= max_truncation)
            is_counted, is_small = is_class_gt & is_visible, det_height < min_height
            pairs = is_near & (is_class_det | is_small)[det_rows]
            pair_gt, pair_det = gt_rows[pairs], det_rows[pairs]
            by_score = _rank_candidates(pair_gt, pair_det, -scores[pair_det])
            by_iou = _rank_candidates(pair_gt, pair_det, np.where(is_small[pair_det], 0, -iou[pairs]))
            matched_gt, matched_det = _match_greedily(by_score, taken=set())
            tp_scores = scores[matched_det[is_counted[matched_gt] & ~is_small[matched_det]]]
            precision = np.zeros(RECALL_POINTS)
            for point, threshold in enumerate(_recall_thresholds(tp_scores, int(is_counted.sum()))[:RECALL_POINTS]):
                too_low = set(pair_det[scores[pair_det] < threshold].tolist())
                matched_gt, matched_det = _match_greedily(by_iou, taken=too_low)
                is_fp = is_class_det & ~is_small & ~is_dont_care & (scores >= threshold)
                is_fp[matched_det] = False
                tp = (is_counted[matched_gt] & ~is_small[matched_det]).sum()
                precision[point] = tp / max(tp + is_fp.sum(), 1)
            precision = 100 * np.maximum.accumulate(precision[::-1])[::-1]
            metrics[f"{name}/{difficulty}"] = float(precision[1:].mean())
            metrics[f"{name}/{difficulty}_R11"] = float(precision[::4].mean())
    return metrics


def _rank_candidates(gt_rows: np.ndarray, det_rows: np.ndarray, rank: np.ndarray) -> Candidates:
    candidates: Candidates = {}
    order = np.lexsort((rank, gt_rows))
    for gt_row, det_row in zip(gt_rows[order].tolist(), det_rows[order].tolist(), strict=True):
        candidates.setdefault(gt_row, []).append(det_row)
    return candidates


def _match_greedily(candidates: Candidates, taken: set[int]) -> np.ndarray:
    """Give each true box its first candidate that is not taken. Return the rows of both sides."""
    matches = []
    for gt_row, det_rows in candidates.items():
        for det_row in det_rows:
            if det_row not in taken:
                taken.add(det_row)
                matches.append((gt_row, det_row))
                break
    return np.array(matches, int).reshape(-1, 2).T


def _recall_thresholds(tp_scores: np.ndarray, gt_count: int) -> list[float]:
    """Return the scores of the true positives that lie nearest to each step of recall."""
    thresholds, recall = [], 0.0
    for rank, score in enumerate(sorted(tp_scores, reverse=True), 1):
        if rank == len(tp_scores) or (rank + 1) / gt_count - recall >= recall - rank / gt_count:
            thresholds.append(score)
            recall += 1 / (RECALL_POINTS - 1)
    return thresholds
