"""The metrics of a classifier."""

from typing import Any

from pipeline.tasks.classes.metrics import binary_metrics, class_metrics
from pipeline.tasks.rows import Rows, records


def metrics(rows: Rows, cfg: Any) -> dict[str, float]:
    truths, predictions, classes = records(rows, cfg)
    measure = binary_metrics if cfg.MODEL.get("BINARY") else class_metrics
    return measure(truths, predictions, rows[0].get("classes", classes))  # a binary task's are its two sides
