"""Moved to external.py."""

from pipeline.exporting.onnx.external import require_yolo_table

__all__ = ["require_yolo_table"]
