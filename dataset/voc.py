"""Boxes from PASCAL VOC's format."""

from ._formats.voc import VOC
from ._samples.detection import DetectionDataset

__all__ = ["VocDataset"]


class VocDataset(DetectionDataset):
    FORMAT = VOC
