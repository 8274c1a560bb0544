"""Boxes from LabelMe's or X-AnyLabeling's files."""

from ._formats.labelme import LABELME
from ._samples.detection import DetectionDataset

__all__ = ["LabelMeDataset"]


class LabelMeDataset(DetectionDataset):
    FORMAT = LABELME
