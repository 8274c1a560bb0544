"""Boxes from YOLO's format."""

from ._formats.yolo import YOLO
from ._samples.detection import DetectionDataset

__all__ = ["YoloDataset"]


class YoloDataset(DetectionDataset):
    FORMAT = YOLO
