"""The metrics of a classifier."""

from collections.abc import Sequence
from typing import Any

from pipeline.tasks.classes.metrics import binary_metrics, class_metrics
from pipeline.tasks.rows import records
from pipeline.types import Row


def metrics(rows: Sequence[Row], cfg: Any) -> dict[str, float]:
    truths, predictions, classes = records(rows, cfg)
    measure = binary_metrics if cfg.MODEL.get("BINARY") else class_metrics
    return measure(truths, predictions, rows[0].get("classes", classes))  # a binary task's are its two sides
