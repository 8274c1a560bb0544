"""The default metric script, for rows of `truth` and `prediction` as the built-in tasks collect them."""

from typing import Any

from pipeline import Table, UsageError

__all__ = ["evaluate"]


def evaluate(table: Table, cfg: Any) -> dict[str, float]:
    rows = list(table)
    if not rows or not {"truth", "prediction"} <= rows[0].keys():
        raise UsageError(
            "the default metric script reads rows of `truth` and `prediction`; "
            "write eval() in your task, or name your own script in PIPELINE.TEST.EVAL_SCRIPT"
        )
    truths, predictions = [row["truth"] for row in rows], [row["prediction"] for row in rows]
    classes = cfg.PIPELINE.DATA.CLASSES or sorted({name for truth in truths for name in truth.labels})
    if "confusion" in rows[0]:
        from .masks import mask_metrics

        return mask_metrics((row["confusion"] for row in rows), classes)
    if predictions[0].boxes is None:
        from .classification import binary_metrics, class_metrics

        sides = rows[0].get("classes", classes)
        return (binary_metrics if cfg.MODEL.get("BINARY") else class_metrics)(truths, predictions, sides)

    from .coco import coco_metrics
    from .keypoints import keypoint_metrics
    from .kitti import kitti_metrics
    from .voc import voc_metrics

    metrics = coco_metrics(truths, predictions, classes)
    if predictions[0].keypoints is not None:
        metrics = keypoint_metrics(truths, predictions, classes, cfg.MODEL.get("SIGMAS", ())) | metrics
    if "voc" in cfg.PIPELINE.TEST.METRICS:
        metrics |= voc_metrics(truths, predictions, classes)
    if "kitti" in cfg.PIPELINE.TEST.METRICS:
        metrics |= kitti_metrics(truths, predictions)
    return metrics
