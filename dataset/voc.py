"""Boxes from PASCAL VOC's format."""

from pipeline.data.formats.voc import VOC
from pipeline.data.samples.detection import DetectionDataset

__all__ = ["VocDataset"]


class VocDataset(DetectionDataset):
    FORMAT = VOC
