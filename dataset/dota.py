"""Upright boxes from DOTA's format."""

from ._formats.dota import DOTA
from ._samples.detection import DetectionDataset

__all__ = ["DotaDataset"]


class DotaDataset(DetectionDataset):
    FORMAT = DOTA
