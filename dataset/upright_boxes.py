"""Upright boxes from any label format. Any shape with an area counts as the box around it."""

from collections.abc import Iterable

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats import FORMATS
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.samples.detection import DetectionDataset


class BoxDataset(DetectionDataset):
    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        """Read the format that DATA.FORMAT names or, if that is empty, the one that the folder holds."""
        formats = {label_format.name: label_format for label_format in FORMATS}
        return self.read_boxes(tree, formats.get(self.cfg.PIPELINE.DATA.FORMAT))
