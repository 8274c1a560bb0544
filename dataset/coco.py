"""Boxes from COCO's format."""

from ._formats.coco import COCO
from ._samples.detection import DetectionDataset

__all__ = ["CocoDataset"]


class CocoDataset(DetectionDataset):
    FORMAT = COCO
