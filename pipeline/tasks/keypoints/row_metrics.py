"""The metrics of keypoints, and of their boxes."""

from collections.abc import Sequence
from typing import Any

from pipeline.tasks.boxes import metrics as boxes
from pipeline.tasks.keypoints.metrics import keypoint_metrics
from pipeline.tasks.rows import records
from pipeline.types import Row


def metrics(rows: Sequence[Row], cfg: Any) -> dict[str, float]:
    return keypoint_metrics(*records(rows, cfg), cfg.MODEL.get("SIGMAS", ())) | boxes.metrics(rows, cfg)
