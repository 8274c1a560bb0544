"""Labelled images for classification: class folders, a zip archive of them, lists, tags, or TFRecord shards."""

from collections.abc import Iterable

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.samples.classification import ClassificationDataset, read_class_labels


class ImageFolderDataset(ClassificationDataset):
    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        self.store, entries = read_class_labels(tree)
        return entries
