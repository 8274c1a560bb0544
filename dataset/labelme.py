"""Boxes from LabelMe's or X-AnyLabeling's files."""

from pipeline.data.formats.labelme import LABELME
from pipeline.data.samples.detection import DetectionDataset

__all__ = ["LabelMeDataset"]


class LabelMeDataset(DetectionDataset):
    FORMAT = LABELME
