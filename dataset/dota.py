"""Upright boxes from DOTA's format."""

from pipeline.data.formats.dota import DOTA
from pipeline.data.samples.detection import DetectionDataset

__all__ = ["DotaDataset"]


class DotaDataset(DetectionDataset):
    FORMAT = DOTA
