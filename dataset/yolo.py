"""Boxes from YOLO's format."""

from pipeline.data.formats.yolo import YOLO
from pipeline.data.samples.detection import DetectionDataset

__all__ = ["YoloDataset"]


class YoloDataset(DetectionDataset):
    FORMAT = YOLO
