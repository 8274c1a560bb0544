"""Boxes from KITTI's object format."""

from collections.abc import Iterable

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.kitti import KITTI
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.samples.detection import DetectionDataset


class KittiObjectDataset(DetectionDataset):
    INPUT_SIZE = (192, 640)

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        return self.read_boxes(tree, KITTI)


kittiObjectDataset = KittiObjectDataset  # as the original Pipeline's configs spell it
