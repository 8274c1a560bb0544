"""Photos with any number of tags: from a CSV file, a labelling tool's tags, the classes of shapes, or class folders."""

from collections.abc import Iterable, Iterator

import numpy as np

from pipeline import Truth
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.recognition import detect_formats
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.layout import read_task_labels
from pipeline.data.samples.augment import Canvas
from pipeline.data.samples.classification import read_class_labels
from pipeline.data.samples.image_dataset import ImageDataset
from pipeline.data.samples.targets import to_tags
from pipeline.geometry import random_view


class TagDataset(ImageDataset):
    """A target is 0 or 1 for each tag."""

    RESIZE = "stretch"
    INPUT_SIZE = (224, 224)
    task = "tags"
    augment_keys = (*ImageDataset.augment_keys, "SCALE")

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        entries: Iterable[ImageEntry]
        if self.root.is_dir() and detect_formats(tree):
            entries = to_tags(read_task_labels(tree, self.task), tree)
        else:
            self.store, entries = read_class_labels(tree, self.task)
        return _count_merged_once(entries, tree)

    def truth(self, index: int) -> Truth:
        truth = super().truth(index)
        return Truth(truth.file, truth.labels, size=truth.size)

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


def _count_merged_once(entries: Iterable[ImageEntry], tree: FileTree) -> Iterator[ImageEntry]:
    """Yield entries that keep one of the labels which DATA.CLASS_MAP gives the same name."""
    written: set[str] = set()
    for entry in entries:
        written.update(entry.labels)
        entry.labels = list({tree.map_class(label): label for label in entry.labels}.values())
        yield entry
    # The map is checked against these names, of which some may be on no entry now.
    tree.metadata.add_classes(sorted(written, key=lambda label: tree.map_class(label) or ""))
