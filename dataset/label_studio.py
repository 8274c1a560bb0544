"""Boxes from Label Studio's JSON or JSON-MIN."""

from ._formats.label_studio import LABEL_STUDIO
from ._samples.detection import DetectionDataset

__all__ = ["LabelStudioDataset"]


class LabelStudioDataset(DetectionDataset):
    FORMAT = LABEL_STUDIO
