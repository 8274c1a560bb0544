"""Boxes from KITTI's object format."""

from pipeline.data.formats.kitti import KITTI
from pipeline.data.samples.detection import DetectionDataset

__all__ = ["KittiObjectDataset", "kittiObjectDataset"]


class KittiObjectDataset(DetectionDataset):
    FORMAT = KITTI
    INPUT_SIZE = (192, 640)
    NOT_CLASSES = ("DontCare",)


kittiObjectDataset = KittiObjectDataset
