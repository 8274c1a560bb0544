"""Boxes from a CSV file."""

from pipeline.data.formats.box_csv import BOX_CSV
from pipeline.data.samples.detection import DetectionDataset

__all__ = ["BoxCsvDataset"]


class BoxCsvDataset(DetectionDataset):
    FORMAT = BOX_CSV
