"""Detection samples: a letterboxed image, and rows of class id, x1, y1, x2, y2 in its pixels."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from easydict import EasyDict
from typing_extensions import Self

from pipeline.data.folder.file_tree import FileTree
from pipeline.data.formats.format import LabelFormat
from pipeline.data.formats.recognition import detect_formats
from pipeline.data.formats.shapes import IGNORED_LABEL, ImageEntry
from pipeline.data.layout import read_labels, read_task_labels, refuse_another_layout, require_shapes
from pipeline.data.samples.augment import Canvas, DeviceImage, chance
from pipeline.data.samples.image_dataset import ImageDataset
from pipeline.data.samples.targets import to_boxes
from pipeline.geometry import Tile, Warp, random_view
from pipeline.tasks.input_size import GOOD_SIDE
from pipeline.types import Size, Truth

IGNORED_ID = -2  # the class id of a region that is neither object nor background
MIN_VISIBLE = 0.3  # a box cut to less of itself is no longer an object to learn
MIN_SIDE = 4  # in pixels of the input; the finest stride is 8
MAX_COCO_OBJECTS = 100  # in an image, that COCO's AP counts
ROTATED_SHARE = 0.5  # of the samples; the others keep the angles that the camera really sees
WHOLE_SHARE = 0.1  # of the samples of tiled photos, which show the whole photo


class DetectionDataset(ImageDataset):
    RESIZE = "letterbox"
    INPUT_SIZE = (320, 320)
    PADDING_ID = -1
    task = "boxes"
    ignored_labels: tuple[str, ...] = (IGNORED_LABEL,)
    augment_keys = (*ImageDataset.augment_keys, "SCALE", "MOSAIC")

    def read_boxes(self, tree: FileTree, label_format: LabelFormat | None) -> Iterable[ImageEntry]:
        """Read boxes in that format or, with None, in the one that the folder holds."""
        self.require_folder()
        formats = detect_formats(tree)
        if label_format and label_format not in formats:
            refuse_another_layout(tree, f"{label_format.title} labels")
        for candidate in [label_format] if label_format else formats:
            self.ignored_labels += candidate.ignored_labels
        if label_format is None:
            return to_boxes(read_task_labels(tree, "boxes"), tree)
        return to_boxes(require_shapes(read_labels(tree, label_format), tree, "boxes"), tree)

    def learnable_classes(self, image_indices: np.ndarray) -> dict[str, Collection[str]]:
        zeros = np.zeros(len(self.index.labels))
        is_counted = self.index.details.get("crowd", zeros) + self.index.details.get("difficult", zeros) == 0
        counted = self.index.count_labels(image_indices, is_counted)
        return super().learnable_classes(image_indices) | {"only crowd regions or difficult boxes": counted}

    def check(self, tree: FileTree, splits: dict[str, np.ndarray]) -> None:
        crowded = np.flatnonzero(np.diff(self.index.label_starts) > MAX_COCO_OBJECTS)
        message = f"images hold more than {MAX_COCO_OBJECTS} objects, of which COCO's AP counts only that many"
        tree.warn_files(self.index.files.take(crowded), message)
        super().check(tree, splits)
        if self.depth == "pixels":
            self._check_box_sizes(tree)

    def _check_box_sizes(self, tree: FileTree) -> None:
        index, input_size = self.index, "x".join(map(str, self.preprocess.size))
        image_scales = np.array([np.divide(self.resized_size(size), size).min() for size in index.sizes.tolist()])
        scales = image_scales[index.image_of_label]
        is_object = ~np.isin(index.class_names, self.ignored_labels)[index.labels]
        sides = (index.boxes[:, 2:] - index.boxes[:, :2]).min(1)
        too_small = index.files.take(index.image_of_label[is_object & (sides * scales < MIN_SIDE)])
        tree.warn_files(too_small, f"boxes are too small to learn: under {MIN_SIDE} pixels at input size {input_size}")
        if is_object.any() and np.median((sides * scales)[is_object]) < GOOD_SIDE / 2 and np.median(scales) < 0.5:
            zoom = max(np.median(sides[is_object]) / GOOD_SIDE, 1)
            height, width = (32 * round(side * zoom / 32) for side in self.preprocess.size)
            message = f"most boxes are under {GOOD_SIDE // 2} pixels at input size {input_size}"
            tree.warn("", f"{message}; try --opts DATA.TILE='[{height},{width}]' or a larger --input-size")

    @property
    def targets(self) -> np.ndarray:
        """Each image's rarest class, or -1, for k-fold to stratify by."""
        counts = np.bincount(self.index.labels)
        per_image = (self.index.labels[self.index.rows(n)] for n in self.image_indices.tolist())
        return np.array([labels[counts[labels].argmin()] if len(labels) else -1 for labels in per_image])

    # DATA.TILE. In training, a photo is as many samples as it has tiles.

    @property
    def is_tiled(self) -> bool:
        return self.train and bool(self.cfg.PIPELINE.DATA.TILE)

    def select_split(self, split: str, train: bool) -> None:
        super().select_split(split, train)
        self.select_photos(self.image_indices)

    def subset(self, indices: Sequence[int]) -> Self:
        dataset = super().subset([])
        dataset.select_photos(self.photo_indices[list(indices)])
        return dataset

    def select_photos(self, photo_indices: np.ndarray) -> None:
        tiles = np.ceil(self.index.sizes[photo_indices] / self.cfg.PIPELINE.DATA.TILE).prod(1) if self.is_tiled else 1
        self.photo_indices, self.image_indices = photo_indices, np.repeat(photo_indices, np.asarray(tiles, int))

    def resized_size(self, size: Sequence[int]) -> Size:
        if not self.is_tiled:
            return super().resized_size(size)
        tile = np.minimum(size[:2], self.cfg.PIPELINE.DATA.TILE).tolist()
        height, width = (max(round(side), 1) for side in np.divide(super().resized_size(tile), tile) * size[:2])
        return height, width

    # Samples.

    def eval_sample(self, index: int) -> tuple[np.ndarray, np.ndarray, Truth]:
        image, truth = self.load_resized(index), self.truth(index)
        placement = self.preprocess.placement(image.shape)
        targets = self.warp_targets(self.load_targets(index, image.shape), placement, self.whole_input)
        if self.cfg.PIPELINE.DATA.TILE:
            truth = replace(truth, source=self.source(index))
        return image, targets.astype(np.float32), truth

    def train_sample(self, index: int, canvas: Canvas) -> np.ndarray:
        augment, visible_targets = self.augment_settings, []
        for tile, (image, targets) in self._fill_mosaic(index):
            warp = random_view(image.shape, tile.size, augment)
            if "ROTATE" in self.augment_keys and augment.ROTATE and chance(ROTATED_SHARE):
                warp = warp.turned(np.radians(augment.ROTATE) * np.random.uniform(-1, 1))
            canvas.paste(tile, image, warp)
            targets = self.warp_targets(targets, warp, tile)
            visible_targets.append(targets[(targets[:, 3:5] - targets[:, 1:3] >= 1).all(1)])
        return np.concatenate(visible_targets).astype(np.float32)

    def _fill_mosaic(self, index: int) -> Iterator[tuple[Tile, tuple[np.ndarray | DeviceImage, np.ndarray]]]:
        """Yield each tile of a training sample, with the image and the targets to fill it from."""
        if not self.is_tiled:
            for tile, other in self.random_mosaic(index):
                yield tile, self.load_with_targets(other)
            return
        photo = self.load_resized(index)  # it is large, so it is read once and fills them all
        if chance(WHOLE_SHARE):
            photo = self.preprocess.scale(photo)
        targets = self.load_targets(index, photo.shape)
        for tile, _ in self.random_mosaic(index):
            yield tile, (photo, targets)

    def load_with_targets(self, index: int) -> tuple[np.ndarray | DeviceImage, np.ndarray]:
        image = self.load_for_canvas(index)
        return image, self.load_targets(index, image.shape)

    def load_targets(self, index: int, size: Sequence[int]) -> np.ndarray:
        """Return a row for each object and each ignored region, in the pixels of the image resized to that size."""
        truth, class_ids = self.truth(index), self.class_ids_in(index)
        is_ignored = np.array([name in self.ignored_labels for name in truth.labels], bool)
        is_ignored |= truth.ignored & (class_ids >= 0)
        scale = np.array([size[1] / truth.size[1], size[0] / truth.size[0]])
        labels, boxes = np.where(is_ignored, IGNORED_ID, class_ids), truth.boxes * np.tile(scale, 2)
        return np.column_stack([labels, boxes, *self.extra_columns(truth, scale)])[is_ignored | (class_ids >= 0)]

    def extra_columns(self, truth: Truth, scale: np.ndarray) -> list[np.ndarray]:
        """Return the columns of the targets that follow the box. `scale` is the resizing's factor for x and y."""
        return []

    def warp_targets(self, targets: np.ndarray, warp: Warp, tile: Tile) -> np.ndarray:
        """Return the targets in the sample's pixels, once their image has been warped into that tile."""
        boxes, visible_shares = warp.boxes(targets[:, 1:5])
        labels = np.where(visible_shares >= MIN_VISIBLE, targets[:, 0], IGNORED_ID)
        return np.column_stack([labels, tile.points(boxes), targets[:, 5:]])

    @property
    def can_flip(self) -> bool:
        """Whether it is known what the labels become in a flip."""
        return True

    @property
    def augment_settings(self) -> EasyDict:
        augment = super().augment_settings
        return augment if self.can_flip else EasyDict({**augment, "FLIP": 0.0, "FLIP_VERTICAL": 0.0})

    def upload_obstacle(self) -> str:
        return "they are tiled" if self.is_tiled else super().upload_obstacle()

    def target_to_answer(self, target: np.ndarray) -> dict[str, object]:
        objects = target[target[:, 0] >= 0]
        labels = [self.classes[int(class_id)] for class_id in objects[:, 0]]
        return {"labels": labels, "boxes": objects[:, 1:5], **self.extra_fields(objects[:, 5:])}

    def extra_fields(self, columns: np.ndarray) -> dict[str, object]:
        """Return the columns that follow the box as fields of an answer."""
        return {}
