"""Detection samples: a letterboxed image, and rows of label, x1, y1, x2, y2 in its pixels."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self

from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.formats.format import Format
from pipeline.data.formats.shapes import IGNORED_LABEL
from pipeline.data.layout import label_formats, read_labels, refuse_another_layout
from pipeline.data.samples import augment
from pipeline.data.samples.images import ImageDataset, stack
from pipeline.data.samples.pseudo_labelled import UnlabelledScenes
from pipeline.data.samples.targets import as_boxes
from pipeline.geometry import Tile, Warp, random_view

PADDING = -1  # the label of the rows that fill a batch's targets to one length
IGNORED = -2  # of a region that is neither object nor background
LEAST_VISIBLE = 0.3  # a box cut to less of itself is no longer an object to learn
LEAST_SIDE, GOOD_SIDE = 4, 32  # in pixels of the input; the finest stride is 8
MOST_COUNTED = 100  # boxes in an image, in COCO's AP
TURNED_SHARE = 0.5  # the others keep the angles that the camera really sees
WHOLE_SHARE = 0.1  # of the samples of tiled photos, which show the whole picture


class DetectionDataset(ImageDataset):
    FORMAT: ClassVar[Format]
    NOT_CLASSES: ClassVar[tuple[str, ...]] = (IGNORED_LABEL,)
    RESIZE, INPUT_SIZE, STRATIFIED = "letterbox", (320, 320), False
    task = "boxes"
    augment_keys = (*ImageDataset.augment_keys, "SCALE", "MOSAIC")

    def read(self, tree: Tree) -> Iterable[Entry]:
        self.require_folder()
        if self.FORMAT not in label_formats(tree):
            refuse_another_layout(tree, f"{self.FORMAT.title} labels")
        return as_boxes(read_labels(tree, self.FORMAT), tree)

    def learnable(self, images: np.ndarray) -> dict[str, Collection[str]]:
        ignored = sum(self.index.details.get(name, np.zeros(len(self.index.labels))) for name in ("crowd", "difficult"))
        counted = self.index.count_labels(images, np.equal(ignored, 0))
        return super().learnable(images) | {"only crowd regions or difficult boxes": counted}

    def check(self, tree: Tree, splits: dict[str, np.ndarray]) -> None:
        index = self.index
        crowded = [index.files[image] for image in np.flatnonzero(np.diff(index.starts) > MOST_COUNTED).tolist()]
        tree.count(crowded, f"images hold more than {MOST_COUNTED} objects, of which COCO's AP counts only that many")
        if self.depth != "pixels":
            return
        super().check(tree, splits)
        scales = np.array([np.divide(self.scaled_size(size), size).min() for size in index.sizes.tolist()])[
            index.owners
        ]
        objects = ~np.isin(index.labels, [n for n, name in enumerate(index.names) if name in self.NOT_CLASSES])
        sides, size = (index.boxes[:, 2:] - index.boxes[:, :2]).min(1), list(self.preprocess.size)
        what = f"boxes are too small to learn: under {LEAST_SIDE} pixels at INPUT_SIZE {size}"
        tree.count([index.files[image] for image in index.owners[objects & (sides * scales < LEAST_SIDE)]], what)
        if objects.any() and np.median((sides * scales)[objects]) < GOOD_SIDE / 2 and np.median(scales) < 0.5:
            zoom = max(np.median(sides[objects]) / GOOD_SIDE, 1)
            tile = [32 * round(side * zoom / 32) for side in size]
            message = (
                f"most boxes are under {GOOD_SIDE // 2} pixels at INPUT_SIZE {size}; try --opts PIPELINE.DATA.TILE"
            )
            tree.report("", None, f"{message} [{tile[0]},{tile[1]}]", fatal=False)

    def unlabelled(self, root: Path) -> UnlabelledScenes:
        return UnlabelledScenes(root, self.cfg.PIPELINE.DATA.MAX_MEGAPIXELS)

    @property
    def targets(self) -> np.ndarray:
        """Each image's rarest class, or -1, for k-fold to stratify by."""
        counts = np.bincount(self.index.labels)
        labels = (self.index.labels[self.index.rows(image)] for image in self.images.tolist())
        return np.array([own[counts[own].argmin()] if len(own) else -1 for own in labels])

    # Tiles. In training, a photo is as many samples as it has tiles.

    @property
    def tiled(self) -> bool:
        return getattr(self, "train", True) and bool(self.cfg.PIPELINE.DATA.TILE)

    def select(self, split: str, train: bool) -> None:
        super().select(split, train)
        self.take(self.images)

    def subset(self, indices: Sequence[int]) -> Self:
        other = super().subset([])
        other.take(self.photos[list(indices)])
        return other

    def take(self, photos: np.ndarray) -> None:
        tiles = np.ceil(self.index.sizes[photos] / self.cfg.PIPELINE.DATA.TILE).prod(1) if self.tiled else 1
        self.photos, self.images = photos, np.repeat(photos, np.asarray(tiles, int))

    def scaled_size(self, size: Sequence[int]) -> tuple[int, int]:
        if not self.tiled:
            return super().scaled_size(size)
        part = np.minimum(size[:2], self.cfg.PIPELINE.DATA.TILE).tolist()
        height, width = (max(round(side), 1) for side in np.divide(super().scaled_size(part), part) * size[:2])
        return height, width

    def parts(self, index: int) -> Iterator[tuple[Tile, tuple[np.ndarray, np.ndarray]]]:
        """The parts of a training sample, each with its scene. A large photo is read once, and fills them all."""
        if not self.tiled:
            yield from ((tile, self.scene(other)) for tile, other in self.tiles(index))
            return
        scene = self.scene(index)
        if augment.chance(WHOLE_SHARE):
            scene = self.scene(index, self.preprocess.scale(scene[0]))
        yield from ((tile, scene) for tile, _ in self.tiles(index))

    # Samples.

    def scene(self, index: int, image: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The resized image, and its targets."""
        image, truth = self.scaled_image(index) if image is None else image, self.truth(index)
        labels = self.class_numbers[self.index.labels[self.index.rows(self.images[index])]]
        regions = np.array([name in self.NOT_CLASSES for name in truth.labels], bool) | (truth.ignored & (labels >= 0))
        scale = np.array([image.shape[1] / truth.size[1], image.shape[0] / truth.size[0]])
        columns = [
            np.where(regions, IGNORED, labels),
            truth.boxes * np.tile(scale, 2),
            *self.extra_columns(truth, scale),
        ]
        return image, np.column_stack(columns)[regions | (labels >= 0)]

    def extra_columns(self, truth: Any, scale: np.ndarray) -> list[np.ndarray]:
        """Columns of the targets that follow the box."""
        return []

    def moved(self, targets: np.ndarray, warp: Warp, tile: Tile) -> np.ndarray:
        """The targets in the sample's pixels."""
        boxes, visible = warp.boxes(targets[:, 1:5])
        labels = np.where(visible >= LEAST_VISIBLE, targets[:, 0], IGNORED)
        return np.column_stack([labels, tile.points(boxes), targets[:, 5:]])

    @property
    def augment_settings(self) -> Any:
        return self.cfg.PIPELINE.AUGMENT

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        import torch

        preprocess, settings = self.preprocess, self.augment_settings
        if not self.train:
            (image, targets), truth = self.scene(index), self.truth(index)
            targets = self.moved(targets, preprocess.placing(image.shape), Tile(0, 0, 0, 0))
            truth = replace(truth, source=self.source(index)) if self.cfg.PIPELINE.DATA.TILE else truth
            return preprocess.normalize(preprocess.place(image)), torch.from_numpy(targets).float(), truth
        canvas, found = self.canvas(), []
        for tile, (image, targets) in self.parts(index):
            warp = random_view(image.shape, tile.size, settings)
            if "ROTATE" in self.augment_keys and settings.ROTATE and augment.chance(TURNED_SHARE):
                warp = warp.turned(np.radians(settings.ROTATE) * np.random.uniform(-1, 1))
            canvas.paint(tile, image, warp)
            moved = self.moved(targets, warp, tile)
            found.append(moved[(moved[:, 3:5] - moved[:, 1:3] >= 1).all(1)])
        return canvas.finish(settings), torch.from_numpy(np.concatenate(found)).float()

    def on_device(self, device: Any, room: float) -> tuple[Self, Any]:
        return self.finished_on(device, room, "they are tiled" if self.tiled else "", PADDING)

    def shown(self, index: int) -> tuple[np.ndarray, dict[str, Any]]:
        image, targets, *_ = self[index]
        objects = targets[targets[:, 0] >= 0].numpy()
        answer = {"labels": [self.classes[int(label)] for label in objects[:, 0]], "boxes": objects[:, 1:5]}
        return self.preprocess.denormalize(image), answer | self.shown_columns(objects[:, 5:])

    def shown_columns(self, columns: np.ndarray) -> dict[str, Any]:
        """The columns that follow the box, as fields of an answer."""
        return {"keypoints": columns.reshape(len(columns), -1, 3)} if columns.size else {}

    @staticmethod
    def collate_fn(samples: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        from torch.nn.utils.rnn import pad_sequence

        images, targets, *truths = zip(*samples, strict=True)
        padded = pad_sequence(list(targets), batch_first=True, padding_value=PADDING)
        return stack(images), padded, *map(list, truths)
