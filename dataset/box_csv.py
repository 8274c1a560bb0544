"""Boxes from a CSV file."""

from ._formats.box_csv import BOX_CSV
from ._samples.detection import DetectionDataset

__all__ = ["BoxCsvDataset"]


class BoxCsvDataset(DetectionDataset):
    FORMAT = BOX_CSV
