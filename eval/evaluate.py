"""The default metric script, for rows of `truth` and `prediction` as the built-in tasks collect them."""

from importlib import import_module
from typing import Any

from pipeline import Table, UsageError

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
        kind = "masks"
    elif prediction.boxes is None:
        kind = "classes"
    else:
        kind = "boxes" if prediction.keypoints is None else "points"
    return import_module(f"._kinds.{kind}", __package__).metrics(rows, cfg)
