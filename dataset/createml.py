"""Boxes from Create ML's files."""

from pipeline.data.formats.createml import CREATEML
from pipeline.data.samples.detection import DetectionDataset

__all__ = ["CreateMlDataset"]


class CreateMlDataset(DetectionDataset):
    FORMAT = CREATEML
