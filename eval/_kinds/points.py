"""The metrics of keypoints, and of their boxes."""

from typing import Any

from ..keypoints import keypoint_metrics
from . import boxes
from .rows import Rows, records


def metrics(rows: Rows, cfg: Any) -> dict[str, float]:
    return keypoint_metrics(*records(rows, cfg), cfg.MODEL.get("SIGMAS", ())) | boxes.metrics(rows, cfg)
