"""Boxes from CVAT's XML."""

from pipeline.data.formats.cvat import CVAT
from pipeline.data.samples.detection import DetectionDataset

__all__ = ["CvatDataset"]


class CvatDataset(DetectionDataset):
    FORMAT = CVAT
