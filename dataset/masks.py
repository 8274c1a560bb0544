"""A class for each pixel, from mask files or from the outlines in any format that has them."""

from collections.abc import Collection, Iterable

import cv2
import numpy as np

from pipeline import Truth, UsageError
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats import mask_files
from pipeline.data.formats.shapes import BACKGROUND_LABEL, IGNORE_INDEX, IGNORED_LABEL, ImageEntry
from pipeline.data.layout import read_task_labels
from pipeline.data.samples.augment import Canvas, split_mask
from pipeline.data.samples.image_dataset import ImageDataset
from pipeline.data.samples.outlines import outline_to_mask
from pipeline.data.samples.targets import to_outlines
from pipeline.errors import DataError, Problem
from pipeline.geometry import random_view
from pipeline.runtime.draft_rules import BACKGROUND_CLASS


class MaskDataset(ImageDataset):
    """A target is an image of class ids at the input's size, with 255 for ignored pixels and for padding."""

    RESIZE = "letterbox"
    INPUT_SIZE = (320, 320)
    CHANNELS = 4  # a resized image carries its mask as a fourth channel
    task = "masks"
    ignored_labels = (IGNORED_LABEL,)
    augment_keys = (*ImageDataset.augment_keys, "SCALE", "MOSAIC")

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        self.require_folder()
        tree.needs_images = True  # for their sizes
        tree.needs_outlines = True
        self.background = None
        if tree.masks:
            self.palette, entries = mask_files.read_class_masks(tree, self.cfg.PIPELINE.DATA.MAX_MEGAPIXELS)
            self.class_of_value = {value: tree.map_class(name) for value, name in self.palette.names.items()}
            return entries
        tree.metadata.add_classes([BACKGROUND_CLASS])
        self.background = tree.map_class(BACKGROUND_CLASS)
        outlined = list(to_outlines(read_task_labels(tree, "masks"), tree, BACKGROUND_CLASS))
        tree.metadata.classes = [name for name in tree.metadata.classes if name != BACKGROUND_LABEL]
        return outlined

    def learnable_classes(self, image_indices: np.ndarray) -> dict[str, Collection[str]]:
        labelled = set(self.index.count_labels(image_indices))
        if self.background is None:  # mask files, whose labels are what their pixels show
            return {"no visible pixel": labelled, "no other class beside it": labelled if len(labelled) > 1 else ()}
        visible = set[str]()
        for image_index in image_indices.tolist():
            names = list(dict.fromkeys(self.index.truth(image_index).labels))
            if not visible.issuperset(names) and len(names) < IGNORE_INDEX:  # only until each class has shown a pixel
                mask = self._rasterise(image_index, names, background_id=IGNORE_INDEX)
                visible |= {names[class_id] for class_id in np.unique(mask) if class_id != IGNORE_INDEX}
        return {"no annotations": labelled, "no visible pixel, since it is empty or covered": visible}

    def needs_labels(self, name: str) -> bool:
        return name != self.background

    def _class_id(self, name: str | None) -> int:
        if len(self.classes) > IGNORE_INDEX:
            message = f"a mask has room for {IGNORE_INDEX} classes, not {len(self.classes)}"
            raise UsageError(f"{message}; merge or drop some with --classes old=new,dropped=")
        return self.classes.index(name) if name in self.classes else IGNORE_INDEX

    def read_mask(self, image_index: int) -> np.ndarray:
        """Return each pixel's class id, at the photo's own size."""
        mask_file = self.index.masks[image_index]
        if not mask_file:
            return self._rasterise(image_index, self.classes, self._class_id(self.background))
        lookup = np.array([self._class_id(self.class_of_value.get(value)) for value in range(256)], np.uint8)
        path = str(self.store.source(mask_file))
        try:
            mask = lookup[self.palette.read(path)]
        except (ValueError, OSError) as error:
            raise DataError([Problem(path, None, str(error))]) from None
        height, width = self.index.sizes[image_index].tolist()
        if mask.shape == (height, width):
            return mask
        return cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)

    def _rasterise(self, image_index: int, classes: list[str], background_id: int) -> np.ndarray:
        """Return each pixel's id among those classes. Later objects cover earlier ones; others are left out."""
        truth, units = self.index.truth(image_index), self.index.pixels_per_unit[image_index]
        mask = np.full(truth.size, background_id, np.uint8)
        for name, outline in zip(truth.labels, self.index.outlines_of(image_index), strict=True):
            if name in classes or name in self.ignored_labels:
                mask[outline_to_mask(outline, units, truth.size)] = (
                    classes.index(name) if name in classes else IGNORE_INDEX
                )
        return mask

    def truth(self, index: int) -> Truth:
        truth = super().truth(index)
        labels = [name for name in dict.fromkeys(truth.labels) if name not in self.ignored_labels]
        return Truth(truth.file, labels, size=truth.size, mask=self.read_mask(self.image_indices[index]))

    def read_resized(self, image_index: int) -> np.ndarray:
        image = super().read_resized(image_index)
        mask = cv2.resize(self.read_mask(image_index), image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return np.dstack([image, mask])

    def eval_sample(self, index: int) -> tuple[np.ndarray, np.ndarray, Truth]:
        image, mask = split_mask(self.load_resized(index))
        return image, self.preprocess.placement(mask.shape).mask(mask, IGNORE_INDEX), self.truth(index)

    def train_sample(self, index: int, canvas: Canvas) -> np.ndarray:
        for tile, other in self.random_mosaic(index):
            image = self.load_for_canvas(other)
            canvas.paste(tile, image, random_view(image.shape, tile.size, self.augment_settings))
        return canvas.mask

    def target_to_answer(self, target: np.ndarray) -> dict[str, object]:
        return {"labels": [self.classes[n] for n in np.unique(target) if n != IGNORE_INDEX], "mask": target}
