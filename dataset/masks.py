"""A class for each pixel, from mask files or from the polygons of COCO, YOLO or LabelMe files."""

from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import hotcoco
import numpy as np

from pipeline import DataError, Problem, Truth, UsageError
from pipeline.geometry import random_view

from . import coco, labelme, yolo
from ._folder.index import Entry
from ._folder.layout import one_format
from ._folder.tree import Tree
from ._formats import mask_files as _mask_files
from ._samples import augment
from ._samples.canvas import IGNORE
from ._samples.images import ImageDataset, stack

__all__ = ["MaskDataset"]

READERS = {"yolo": yolo.read, "coco": coco.read, "labelme": labelme.read}
BACKGROUND = "background"


class MaskDataset(ImageDataset):
    """A target is an image of class numbers at the input's size, with 255 for ignored pixels and for padding."""

    RESIZE, INPUT_SIZE, STRATIFIED = "letterbox", (320, 320), False
    WANTED, CHANNELS = "outline", 4  # a scaled image carries its mask as a fourth channel
    answer_kind = "masks"
    augment_keys = (*ImageDataset.augment_keys, "SCALE", "MOSAIC")

    def read(self, tree: Tree) -> Iterable[Entry]:
        self.require_folder()
        tree.needs_images = True  # for their sizes
        if not tree.masks:
            tree.legend.declare([BACKGROUND])
            self.background = tree.renamed(BACKGROUND)
            return READERS[one_format(tree, READERS, "masks or polygons")](tree)
        self.palette, entries = _mask_files.read(tree, self.cfg.PIPELINE.DATA.MAX_MEGAPIXELS)
        self.class_of_value = {value: tree.renamed(name) for value, name in self.palette.names.items()}
        return entries

    def number_of(self, name: str | None) -> int:
        if len(self.classes) > IGNORE:
            raise UsageError(f"a mask has room for {IGNORE} classes, not {len(self.classes)}; see DATA.CLASS_MAP")
        return self.classes.index(name) if name in self.classes else IGNORE

    def mask(self, image: int) -> np.ndarray:
        """At the photo's own size."""
        if not (file := self.index.masks[image]):
            return self.drawn(image)
        table = np.array([self.number_of(self.class_of_value.get(value)) for value in range(256)], np.uint8)
        try:
            return table[self.palette.read(self.store.source(file))]
        except (ValueError, OSError) as error:
            raise DataError([Problem(self.store.source(file), None, str(error))]) from None

    def drawn(self, image: int) -> np.ndarray:
        """Later objects cover earlier ones. A class that is left out is background."""
        truth = self.index.truth(image)
        mask, (height, width) = np.full(truth.size, self.number_of(self.background), np.uint8), truth.size
        for name, outline in zip(truth.labels, self.index.outlines_of(image), strict=True):
            if name not in self.classes:
                continue
            if isinstance(outline, dict):
                runs = (
                    outline if isinstance(outline["counts"], str) else hotcoco.mask.frPyObjects(outline, height, width)
                )
            else:
                pixels = [
                    (np.reshape(polygon, (-1, 2)) * self.index.units[image]).clip(-1e5, 1e5) for polygon in outline
                ]
                runs = hotcoco.mask.merge(
                    [hotcoco.mask.frPoly(each.ravel().tolist(), height, width) for each in pixels]
                )
            mask[np.asarray(hotcoco.mask.decode(runs)).reshape(height, width) > 0] = self.number_of(name)
        return mask

    def truth(self, index: int) -> Truth:
        truth = super().truth(index)
        return Truth(truth.file, list(dict.fromkeys(truth.labels)), size=truth.size, mask=self.mask(self.images[index]))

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
