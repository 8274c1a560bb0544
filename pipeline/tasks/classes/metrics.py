"""The metrics of classes: top-1, top-5, precision, recall and F1, and for a binary task also AP and ROC AUC."""

from collections.abc import Sequence

import numpy as np
from easydict import EasyDict

from pipeline.tasks.metrics import scored_classes, unzip_rows
from pipeline.types import Metrics, Prediction, Row, Truth


def compute_metrics(rows: Sequence[Row], cfg: EasyDict) -> Metrics:
    classes = rows[0].get("classes", scored_classes(rows, cfg))  # a binary task's are its two sides
    compute = binary_metrics if cfg.MODEL.get("BINARY") else class_metrics
    return compute(*unzip_rows(rows), classes)


def class_metrics(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]) -> Metrics:
    """Return the accuracies, and precision, recall and F1 for each class that occurs, and as macro averages."""
    from sklearn.metrics import precision_recall_fscore_support

    gt, predicted = top_class_ids(truths, classes), top_class_ids(predictions, classes)
    metrics = {"top1": float(np.mean(gt == predicted))}
    if len(classes) > 5:
        pairs = zip(truths, predictions, strict=True)
        metrics["top5"] = float(np.mean([truth.labels[0] in prediction.labels[:5] for truth, prediction in pairs]))
    present = np.setdiff1d(np.union1d(gt, predicted), [-1])
    per_class = precision_recall_fscore_support(gt, predicted, labels=present, zero_division=0)[:3]
    for name, values in zip(("precision", "recall", "F1"), per_class, strict=True):
        metrics[name] = float(values.mean())
        metrics |= {f"{classes[label]}/{name}": float(value) for label, value in zip(present, values, strict=True)}
    return metrics


def binary_metrics(truths: Sequence[Truth], predictions: Sequence[Prediction], sides: Sequence[str]) -> Metrics:
    """Return the metrics for a negative and a positive side. One that needs a side with no samples is left out."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    gt, scores = top_class_ids(truths, sides), positive_scores(predictions, sides[1])
    per_side = class_metrics(truths, predictions, sides)
    metrics = {"accuracy": per_side["top1"]}
    if len(set(gt)) == 2:
        metrics |= {"AP": average_precision_score(gt, scores), "ROC_AUC": roc_auc_score(gt, scores)}
        metrics["best_threshold"] = _best_threshold(gt, scores)
    for side, name in enumerate(("negative_accuracy", "positive_accuracy")):
        if side in gt:
            metrics[name] = per_side[f"{sides[side]}/recall"]
    return metrics | per_side


def top_class_ids(records: Sequence[Truth] | Sequence[Prediction], classes: Sequence[str]) -> np.ndarray:
    """Return the index of each image's first label, or -1 if it has none of those classes."""
    class_ids = {name: index for index, name in enumerate(classes)}
    return np.array([class_ids.get(record.labels[0], -1) if record.labels else -1 for record in records])


def positive_scores(predictions: Sequence[Prediction], positive: str) -> np.ndarray:
    """Return each image's score for the positive side, or what the other side's leaves of 1."""
    by_label = (dict(zip(prediction.labels, prediction.scores, strict=True)) for prediction in predictions)
    return np.array([scores.get(positive, 1 - max(scores.values(), default=1)) for scores in by_label])


def _best_threshold(gt: np.ndarray, scores: np.ndarray) -> float:
    """Return the threshold with the best balanced accuracy, halfway between the scores next to it."""
    from sklearn.metrics import roc_curve

    fpr, tpr, thresholds = roc_curve(gt, scores, drop_intermediate=False)
    best = 1 + int(np.argmax((tpr - fpr)[1:]))
    return float(np.clip((thresholds[best] + np.append(thresholds, 0)[best + 1]) / 2, 1e-6, 1 - 1e-6))
