"""The metrics of masks, from each row's `confusion`."""

from collections.abc import Sequence
from typing import Any

from pipeline.tasks.masks.metrics import mask_metrics
from pipeline.tasks.rows import records
from pipeline.types import Row


def metrics(rows: Sequence[Row], cfg: Any) -> dict[str, float]:
    *_, classes = records(rows, cfg)
    return mask_metrics((row["confusion"] for row in rows), classes)
