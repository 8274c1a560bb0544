"""Photos with any number of tags: from a CSV file, a labelling tool's tags, the classes of shapes, or class folders."""

from collections.abc import Iterable, Iterator

import numpy as np

from pipeline import Truth
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.stores import ImageStore
from pipeline.data.formats.class_lists import find_tag_lists, read_tag_list
from pipeline.data.formats.kitti import KITTI
from pipeline.data.formats.shapes import AREA_KINDS, BACKGROUND_LABEL, IGNORED_LABEL, TAG, ImageEntry
from pipeline.data.layout import detect_formats, read_task_labels
from pipeline.data.samples.augment import Canvas
from pipeline.data.samples.classification import read_class_labels
from pipeline.data.samples.image_dataset import ImageDataset
from pipeline.data.samples.targets import keep_shapes
from pipeline.geometry import random_view

NOT_TAGS = (IGNORED_LABEL, BACKGROUND_LABEL, *KITTI.ignored_labels)


class TagDataset(ImageDataset):
    """A target is 0 or 1 for each tag."""

    RESIZE = "stretch"
    INPUT_SIZE = (224, 224)
    task = "tags"
    augment_keys = (*ImageDataset.augment_keys, "SCALE")

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        if self.root.suffix.lower() == ".csv" and self.root.is_file():
            tree.narrow_to(self.root.parent)
            self.store = ImageStore(tree.root)
            return read_tag_list(tree, self.root.name)
        if self.root.is_dir() and detect_formats(tree):
            return _to_tags(read_task_labels(tree, "tags"), tree)
        if self.root.is_dir() and (lists := find_tag_lists(tree)):
            return (entry for file in lists for entry in read_tag_list(tree, file))
        self.store, entries = read_class_labels(tree)
        return entries

    def truth(self, index: int) -> Truth:
        truth = super().truth(index)
        return Truth(truth.file, list(dict.fromkeys(truth.labels)), size=truth.size)

    def _multi_hot(self, index: int) -> np.ndarray:
        return np.isin(np.arange(len(self.classes)), self.class_ids_in(index)).astype(np.float32)

    def eval_sample(self, index: int) -> tuple[np.ndarray, np.ndarray, Truth]:
        return self.load_resized(index), self._multi_hot(index), self.truth(index)

    def train_sample(self, index: int, canvas: Canvas) -> np.ndarray:
        image = self.load_for_canvas(index)
        canvas.paste(self.whole_input, image, random_view(image.shape, self.preprocess.size, self.augment_settings))
        return self._multi_hot(index)

    def target_to_answer(self, target: np.ndarray) -> dict[str, object]:
        return {"labels": [self.classes[class_id] for class_id in np.flatnonzero(target)]}


def _to_tags(entries: Iterable[ImageEntry], tree: FileTree) -> Iterator[ImageEntry]:
    """Yield entries whose labels are a photo's own tags, and the class of each shape on it."""
    for entry in keep_shapes(entries, tree, {TAG, *AREA_KINDS}):
        entry.labels = [label for label in dict.fromkeys(entry.labels) if label not in NOT_TAGS]
        entry.shapes, entry.details = [], {}
        yield entry
    tree.metadata.classes = [name for name in tree.metadata.classes if name not in NOT_TAGS]
