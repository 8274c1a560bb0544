"""The default metric script, for rows of `truth` and `prediction` as the built-in tasks collect them."""

from typing import cast

from easydict import EasyDict

from pipeline import Table, UsageError
from pipeline.tasks.boxes import metrics as boxes
from pipeline.tasks.classes import metrics as classes
from pipeline.tasks.keypoints import metrics as keypoints
from pipeline.tasks.masks import metrics as masks
from pipeline.types import Metrics, Row

__all__ = ["evaluate"]


def evaluate(table: Table, cfg: EasyDict) -> Metrics:
    """Compute the metrics that the task's decoder declares, or else the built-in ones that suit the rows' fields.

    Args:
        table: The rows that `add_eval` collected, in the dataset's order.
        cfg: The whole config.

    Returns:
        Each metric by its name.
    """
    rows = cast(list[Row], list(table))
    if not rows or not {"truth", "prediction"} <= rows[0].keys():
        raise UsageError(
            "the default metric script reads rows of `truth` and `prediction`; "
            "write eval() in your task, or name your own script in PIPELINE.TEST.EVAL_SCRIPT"
        )
    declared = table.decoder.metrics(rows, cfg) if table.decoder else None
    if declared is not None:
        return declared
    prediction = rows[0]["prediction"]
    if unknown_fields := list(getattr(prediction, "per_object", ())):
        raise UsageError(
            f"no built-in metric knows the answers' {', '.join(unknown_fields)}; give your decoder metrics(rows, cfg), "
            "or write eval() in your task"
        )
    if "confusion" in rows[0]:
        return masks.compute_metrics(rows, cfg)
    if prediction.boxes is None:
        return classes.compute_metrics(rows, cfg)
    if prediction.keypoints is None:
        return boxes.compute_metrics(rows, cfg)
    return keypoints.compute_metrics(rows, cfg)
