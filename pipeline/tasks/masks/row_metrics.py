"""The metrics of masks, from each row's `confusion`."""

from typing import Any

from pipeline.tasks.masks.metrics import mask_metrics
from pipeline.tasks.rows import Rows, records


def metrics(rows: Rows, cfg: Any) -> dict[str, float]:
    *_, classes = records(rows, cfg)
    return mask_metrics((row["confusion"] for row in rows), classes)
