"""Boxes from COCO's format."""

from pipeline.data.formats.coco import COCO
from pipeline.data.samples.detection import DetectionDataset

__all__ = ["CocoDataset"]


class CocoDataset(DetectionDataset):
    FORMAT = COCO
