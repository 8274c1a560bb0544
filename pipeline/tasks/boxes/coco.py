"""The earlier home of coco_metrics, until the last import of it is gone."""

from pipeline.tasks.boxes.metrics import coco_metrics

__all__ = ["coco_metrics"]
