"""Boxes from Label Studio's JSON or JSON-MIN."""

from pipeline.data.formats.label_studio import LABEL_STUDIO
from pipeline.data.samples.detection import DetectionDataset

__all__ = ["LabelStudioDataset"]


class LabelStudioDataset(DetectionDataset):
    FORMAT = LABEL_STUDIO
