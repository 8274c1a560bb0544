"""Boxes from Create ML's files."""

from ._formats.createml import CREATEML
from ._samples.detection import DetectionDataset

__all__ = ["CreateMlDataset"]


class CreateMlDataset(DetectionDataset):
    FORMAT = CREATEML
