"""A class for each pixel, from mask files or from the outlines in any format that has them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import cv2
import hotcoco
import numpy as np

from pipeline import Truth, UsageError
from pipeline.data.drafts import BACKGROUND
from pipeline.data.folder.tree import Tree
from pipeline.data.formats import mask_files
from pipeline.data.formats import rle as runs
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.shapes import BACKGROUND_LABEL, IGNORE, IGNORED_LABEL
from pipeline.data.layout import read_for
from pipeline.data.samples import augment
from pipeline.data.samples.images import ImageDataset, stack
from pipeline.data.samples.targets import as_outlines
from pipeline.errors import DataError, Problem
from pipeline.geometry import random_view

__all__ = ["MaskDataset"]


class MaskDataset(ImageDataset):
    """A target is an image of class numbers at the input's size, with 255 for ignored pixels and for padding."""

    RESIZE, INPUT_SIZE, STRATIFIED = "letterbox", (320, 320), False
    NOT_CLASSES = (IGNORED_LABEL,)
    CHANNELS = 4  # a scaled image carries its mask as a fourth channel
    task = "masks"
    augment_keys = (*ImageDataset.augment_keys, "SCALE", "MOSAIC")

    def read(self, tree: Tree) -> Iterable[Entry]:
        self.require_folder()
        tree.needs_images = True  # for their sizes
        tree.needs_outlines = True
        self.background = None
        if tree.masks:
            self.palette, entries = mask_files.read(tree, self.cfg.PIPELINE.DATA.MAX_MEGAPIXELS)
            self.class_of_value = {value: tree.renamed(name) for value, name in self.palette.names.items()}
            return entries
        tree.legend.declare([BACKGROUND])
        self.background = tree.renamed(BACKGROUND)
        drawn = list(as_outlines(read_for(tree, "masks"), tree, BACKGROUND))
        tree.legend.classes = [name for name in tree.legend.classes if name != BACKGROUND_LABEL]
        return drawn

    def learnable(self, images: np.ndarray) -> dict[str, Collection[str]]:
        """Masks are drawn only until each class has shown a pixel."""
        labelled = set(self.index.count_labels(images))
        if self.background is None:  # mask files, whose labels are what their pixels show
            return {"no visible pixel": labelled, "no other class beside it": labelled if len(labelled) > 1 else ()}
        seen = set[str]()
        for image in images.tolist():
            names = list(dict.fromkeys(self.index.truth(image).labels))
            if not seen.issuperset(names) and len(names) < IGNORE:
                seen |= {names[number] for number in np.unique(self.drawn(image, names, IGNORE)) if number != IGNORE}
        return {"no annotations": labelled, "no visible pixel, since it is empty or covered": seen}

    def needs_labels(self, name: str) -> bool:
        return name != self.background

    def number_of(self, name: str | None) -> int:
        if len(self.classes) > IGNORE:
            raise UsageError(f"a mask has room for {IGNORE} classes, not {len(self.classes)}; see DATA.CLASS_MAP")
        return self.classes.index(name) if name in self.classes else IGNORE

    def mask(self, image: int) -> np.ndarray:
        """At the photo's own size."""
        if not (file := self.index.masks[image]):
            return self.drawn(image, self.classes, self.number_of(self.background))
        table = np.array([self.number_of(self.class_of_value.get(value)) for value in range(256)], np.uint8)
        try:
            mask = table[self.palette.read(self.store.source(file))]
        except (ValueError, OSError) as error:
            raise DataError([Problem(self.store.source(file), None, str(error))]) from None
        height, width = self.index.sizes[image].tolist()
        if mask.shape == (height, width):
            return mask
        return cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)

    def drawn(self, image: int, classes: list[str], background: int) -> np.ndarray:
        """Each pixel's place among those classes. Later objects cover earlier ones, and other classes are left out."""
        truth = self.index.truth(image)
        mask = np.full(truth.size, background, np.uint8)
        for name, outline in zip(truth.labels, self.index.outlines_of(image), strict=True):
            if name in classes or name in self.NOT_CLASSES:
                inside = _filled(outline, self.index.units[image], truth.size)
                mask[inside] = classes.index(name) if name in classes else IGNORE
        return mask

    def truth(self, index: int) -> Truth:
        truth = super().truth(index)
        labels = [name for name in dict.fromkeys(truth.labels) if name not in self.NOT_CLASSES]
        return Truth(truth.file, labels, size=truth.size, mask=self.mask(self.images[index]))

    def read_scaled(self, image: int) -> np.ndarray:
        pixels = super().read_scaled(image)
        return np.dstack(
            [pixels, cv2.resize(self.mask(image), pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)]
        )

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        import torch

        preprocess, settings = self.preprocess, self.cfg.PIPELINE.AUGMENT
        if not self.train:
            pixels, classes = augment.apart(self.scaled_image(index))
            targets = torch.from_numpy(preprocess.placing(classes.shape).mask(classes, IGNORE))
            return preprocess.normalize(preprocess.place(pixels)), targets, self.truth(index)
        canvas = self.canvas()
        for tile, other in self.tiles(index):
            image = self.scaled_image(other)
            canvas.paint(tile, image, random_view(image.shape, tile.size, settings))
        return canvas.finish(settings), torch.from_numpy(canvas.mask)

    def on_device(self, device: Any, room: float) -> tuple[Any, Any]:
        return self.finished_on(device, room)

    def shown(self, index: int) -> tuple[np.ndarray, dict[str, Any]]:
        image, mask, *_ = self[index]
        present = [self.classes[number] for number in np.unique(mask) if number != IGNORE]
        return self.preprocess.denormalize(image), {"labels": present, "mask": mask.numpy()}

    @staticmethod
    def collate_fn(samples: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        import torch

        images, masks, *truths = zip(*samples, strict=True)
        return stack(images), torch.stack(masks), *map(list, truths)


def _filled(outline: Any, units: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """The pixels inside run lengths, or inside polygons whose x and y are in those units."""
    if isinstance(outline, dict):
        return runs.in_image(outline, size)
    height, width = size
    polygons = [(np.reshape(part, (-1, 2)) * units).clip(-1e5, 1e5) for part in outline]
    merged = hotcoco.mask.merge([hotcoco.mask.frPoly(part.ravel().tolist(), height, width) for part in polygons])
    return np.asarray(hotcoco.mask.decode(merged)).reshape(height, width) > 0
