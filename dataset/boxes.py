"""Upright boxes from any label format. Any shape with an area counts as the box around it."""

from collections.abc import Iterable

from pipeline.data.folder.tree import Tree
from pipeline.data.formats import FORMATS
from pipeline.data.formats.entry import Entry
from pipeline.data.layout import label_formats, read_for, read_labels, refuse_another_layout
from pipeline.data.samples.detection import DetectionDataset
from pipeline.data.samples.targets import as_boxes

__all__ = ["BoxDataset"]


class BoxDataset(DetectionDataset):
    """Reads the format that DATA.FORMAT names or, if that is empty, the one that the folder holds."""

    def read(self, tree: Tree) -> Iterable[Entry]:
        self.require_folder()
        wanted = next((each for each in FORMATS if each.name == self.cfg.PIPELINE.DATA.FORMAT), None)
        if wanted is None:
            return as_boxes(read_for(tree, "boxes"), tree)
        if wanted not in label_formats(tree):
            refuse_another_layout(tree, f"{wanted.title} labels")
        return as_boxes(read_labels(tree, wanted), tree)
