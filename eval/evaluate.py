"""The default metric script, for rows of `truth` and `prediction` as the built-in tasks collect them."""

from typing import Any

from pipeline import UsageError
from pipeline.run.table import Table
from pipeline.tasks.boxes import metrics as boxes
from pipeline.tasks.classes import row_metrics as classes
from pipeline.tasks.keypoints import row_metrics as keypoints
from pipeline.tasks.masks import row_metrics as masks

__all__ = ["evaluate"]


def evaluate(table: Table, cfg: Any) -> dict[str, float]:
    """The metrics that the task's decoder declares."""
    rows = list(table)
    if not rows or not {"truth", "prediction"} <= rows[0].keys():
        raise UsageError(
            "the default metric script reads rows of `truth` and `prediction`; "
            "write eval() in your task, or name your own script in PIPELINE.TEST.EVAL_SCRIPT"
        )
    declared = table.decoder.metrics(rows, cfg) if table.decoder else None
    return _of_plain_rows(rows, cfg) if declared is None else declared


def _of_plain_rows(rows: list[dict[str, Any]], cfg: Any) -> dict[str, float]:
    """For rows that come with no decoder, or with one that declares no metrics. They must be of a built-in kind."""
    prediction = rows[0]["prediction"]
    if further := list(getattr(prediction, "per_object", ())):
        raise UsageError(
            f"no built-in metric knows the answers' {', '.join(further)}; give your decoder metrics(rows, cfg), "
            "or write eval() in your task"
        )
    if "confusion" in rows[0]:
        return masks.metrics(rows, cfg)
    if prediction.boxes is None:
        return classes.metrics(rows, cfg)
    return boxes.metrics(rows, cfg) if prediction.keypoints is None else keypoints.metrics(rows, cfg)
