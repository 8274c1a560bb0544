"""Boxes from CVAT's XML."""

from ._formats.cvat import CVAT
from ._samples.detection import DetectionDataset

__all__ = ["CvatDataset"]


class CvatDataset(DetectionDataset):
    FORMAT = CVAT
