"""Metrics for classification, and for binary tasks."""

from collections.abc import Sequence

import numpy as np

from pipeline.types import Prediction, Truth


def class_metrics(
    truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]
) -> dict[str, float]:
    from sklearn import metrics as sk

    true, said = answers(truths, predictions, classes)
    metrics = {"top1": float(np.mean(true == said))}
    if len(classes) > 5:
        metrics["top5"] = float(
            np.mean([t.labels[0] in p.labels[:5] for t, p in zip(truths, predictions, strict=True)])
        )
    present = np.setdiff1d(np.union1d(true, said), [-1])
    figures = sk.precision_recall_fscore_support(true, said, labels=present, zero_division=0)[:3]
    for kind, values in zip(("precision", "recall", "F1"), figures, strict=True):
        metrics[kind] = float(values.mean())
        metrics |= {f"{classes[label]}/{kind}": float(value) for label, value in zip(present, values, strict=True)}
    return metrics


def binary_metrics(
    truths: Sequence[Truth], predictions: Sequence[Prediction], sides: Sequence[str]
) -> dict[str, float]:
    """`sides` are the negative and the positive name. A figure that needs a side with no samples is left out."""
    from sklearn import metrics as sk

    true, said = answers(truths, predictions, sides)
    scores = positive_scores(predictions, sides[1])
    metrics = {"accuracy": float(np.mean(true == said))}
    if len(set(true)) == 2:
        metrics |= {"AP": sk.average_precision_score(true, scores), "ROC_AUC": sk.roc_auc_score(true, scores)}
        metrics["best_threshold"] = _best_threshold(true, scores)
    for side in np.unique(true):
        metrics[("negative_accuracy", "positive_accuracy")[side]] = float(np.mean(said[true == side] == side))
    return metrics | class_metrics(truths, predictions, sides)


def _best_threshold(true: np.ndarray, scores: np.ndarray) -> float:
    """The cut with the best mean accuracy over both sides, halfway between the scores next to it."""
    from sklearn import metrics as sk

    false_rate, true_rate, cuts = sk.roc_curve(true, scores, drop_intermediate=False)
    best = 1 + int(np.argmax((true_rate - false_rate)[1:]))
    return float(np.clip((cuts[best] + np.append(cuts, 0)[best + 1]) / 2, 1e-6, 1 - 1e-6))


def answers(truths: Sequence[Truth], predictions: Sequence[Prediction], classes: Sequence[str]) -> np.ndarray:
    """The true and the predicted class numbers; -1 where there is no answer."""
    numbers = {name: number for number, name in enumerate(classes)}
    firsts = [[record.labels[0] if record.labels else "" for record in records] for records in (truths, predictions)]
    return np.array([[numbers.get(name, -1) for name in names] for names in firsts])


def positive_scores(predictions: Sequence[Prediction], positive: str) -> np.ndarray:
    given = (dict(zip(p.labels, p.scores, strict=True)) for p in predictions)
    return np.array([scores.get(positive, 1 - max(scores.values(), default=1)) for scores in given])
