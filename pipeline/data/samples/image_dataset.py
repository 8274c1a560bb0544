"""The base of every built-in dataset: it loads an index's images, and makes samples of them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import cv2
import numpy as np
from easydict import EasyDict
from typing_extensions import Self, Unpack

from pipeline.data.folder.index import DatasetIndex
from pipeline.data.samples.augment import Canvas, DeviceImage, PixelCanvas, WarpRecorder, chance
from pipeline.data.samples.cache import ImageCache
from pipeline.data.samples.indexed_dataset import IndexedDataset
from pipeline.data.samples.pseudo_labelled import PhotoPool
from pipeline.geometry import Tile, mosaic_tiles, resize
from pipeline.imaging.images import Preprocess
from pipeline.log import log
from pipeline.types import Size, Truth

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Sample = tuple["Tensor", "Tensor | int", Unpack[tuple[Truth, ...]]]  # with the truth outside training
Batch = tuple["Tensor", "Tensor", Unpack[tuple[list[Truth], ...]]]
FinishBatch = Callable[[Sequence["Tensor"]], tuple["Tensor", "Tensor"]]


class ImageDataset(IndexedDataset):
    """A subclass implements `read`, `eval_sample`, `train_sample` and `target_to_answer`."""

    RESIZE: ClassVar[str]  # this and INPUT_SIZE apply where the config sets none
    INPUT_SIZE: ClassVar[Size]
    CHANNELS: ClassVar[int] = 3  # of a resized image
    PADDING_ID: ClassVar[int | None] = None  # what fills targets of different lengths to one
    task: ClassVar[str]  # a key of TASKS
    augment_keys: ClassVar[tuple[str, ...]] = ("FLIP", "FLIP_VERTICAL", "COLOR", "SHIFT", "BLUR", "JPEG", "CALM_FINISH")

    def select_split(self, split: str, train: bool) -> None:
        super().select_split(split, train)
        self.progress = 0.0
        self.image_cache: ImageCache | None = None
        self.cached_indices: np.ndarray | None = None  # if the cache has only this process's part
        self.device_images: dict[int, DeviceImage] = {}  # all of them, or none
        self.normalises = True  # if not, training samples have 8-bit pixels

    def subset(self, indices: Sequence[int]) -> Self:
        dataset = super().subset(indices)
        dataset.image_cache = dataset.cached_indices = None
        return dataset

    def unlabelled(self, root: Path) -> PhotoPool:
        return PhotoPool(root, self.cfg.PIPELINE.DATA.MAX_MEGAPIXELS, has_objects=self.PADDING_ID is not None)

    def with_index(self, index: DatasetIndex) -> Self:
        """Return a training set whose samples are made in the same way, from other photos and labels."""
        dataset = copy.copy(self)
        dataset.index, dataset.store = index, index.store
        with suppress(AttributeError):
            del dataset.class_ids  # cached for the old index
        dataset.extend_index()
        dataset.select_split("all", train=True)
        dataset.normalises = self.normalises
        return dataset

    # Images.

    @cached_property
    def preprocess(self) -> Preprocess:
        cv2.setNumThreads(0)  # its threads would fight the loader workers and torch's for the cores
        return Preprocess.from_config(self.cfg, self.INPUT_SIZE, self.RESIZE)

    def resized_size(self, size: Sequence[int]) -> Size:
        """Return what an image of that size is resized to, before anything else is done to it."""
        return self.preprocess.scaled_size(size)

    def _resized_sizes(self, image_indices: np.ndarray) -> dict[int, Size]:
        return {n: self.resized_size(self.index.sizes[n].tolist()) for n in image_indices.tolist()}

    def read_resized(self, image_index: int) -> np.ndarray:
        image = self.store.read(self.index.files[image_index])
        return resize(image, self.resized_size(image.shape))

    def load_resized(self, index: int) -> np.ndarray:
        """Return a sample's resized image, through the cache if there is one."""
        image_index = self.image_indices[index]
        if self.image_cache is None:
            return self.read_resized(image_index)
        stamp = self.store.stamp(self.index.files[image_index])
        if mask_file := self.index.masks[image_index]:
            stamp ^= self.store.stamp(mask_file)
        return self.image_cache.get(image_index, stamp, partial(self.read_resized, image_index))

    def cache(self, indices: Sequence[int]) -> None:
        data = self.cfg.PIPELINE.DATA
        sizes = self._resized_sizes(self.image_indices[list(indices)])
        self.image_cache = ImageCache(sizes, len(self.index.files), self.CHANNELS, data.CACHE_MB, data.NUM_WORKERS > 0)
        self.cached_indices = np.array(indices) if 0 < len(indices) < len(self) else None

    # Samples.

    def eval_sample(self, index: int) -> tuple[np.ndarray, np.ndarray | int, Truth]:
        """Return a sample's resized image, its target and its truth."""
        raise NotImplementedError

    def train_sample(self, index: int, canvas: Canvas) -> np.ndarray | int:
        """Paste a sample's randomly warped images onto the canvas, and return its target."""
        raise NotImplementedError

    def target_to_answer(self, target: np.ndarray) -> dict[str, object]:
        """Return a target in the form of an answer, to draw it."""
        raise NotImplementedError

    def __getitem__(self, index: int) -> Sample:
        if not self.train:
            resized, target, truth = self.eval_sample(index)
            return self.preprocess.normalize(self.preprocess.place(resized)), _to_tensor(target), truth
        canvas = WarpRecorder() if self.device_images else PixelCanvas(self.preprocess, self.normalises)
        target = self.train_sample(index, canvas)
        return canvas.to_tensor(self.augment_settings), _to_tensor(target)

    def shown(self, index: int) -> tuple[np.ndarray, dict[str, object]]:
        image, target, *_ = self[index]
        return self.preprocess.denormalize(image), self.target_to_answer(np.asarray(target))

    def collate_fn(self, samples: Sequence[Sample]) -> Batch:
        import torch
        from torch.nn.utils.rnn import pad_sequence

        images, targets, *truths = map(list, zip(*samples, strict=True))
        # The pixels are in channels-last order already, and stay so.
        inputs = torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
        if self.PADDING_ID is not None:
            return inputs, pad_sequence(targets, batch_first=True, padding_value=self.PADDING_ID), *truths
        return inputs, torch.stack(targets) if torch.is_tensor(targets[0]) else torch.tensor(targets), *truths

    # Augmentation.

    @property
    def augment_settings(self) -> EasyDict:
        return self.cfg.PIPELINE.AUGMENT

    @property
    def is_symmetric(self) -> bool:
        return self.augment_settings.FLIP > 0

    def set_progress(self, progress: float) -> None:
        self.progress = progress

    @property
    def is_calm_finish(self) -> bool:
        """Whether training is in its last part, which has no mosaic, mixup or cutmix."""
        return self.progress >= 1 - self.cfg.PIPELINE.AUGMENT.CALM_FINISH

    @property
    def whole_input(self) -> Tile:
        height, width = self.preprocess.size
        return Tile(0, 0, width, height)

    def random_index(self) -> int:
        """Return a random sample to mix in, from this process's own part if it has one."""
        if self.cached_indices is None:
            return np.random.randint(len(self))
        return int(np.random.choice(self.cached_indices))

    def random_mosaic(self, index: int) -> Iterator[tuple[Tile, int]]:
        """Yield each tile of a training sample with the sample to fill it from: a mosaic's four, or just one."""
        is_mosaic = not self.is_calm_finish and chance(self.cfg.PIPELINE.AUGMENT.MOSAIC)
        first, *others = mosaic_tiles(self.preprocess.size) if is_mosaic else [self.whole_input]
        yield first, index
        for tile in others:
            yield tile, self.random_index()

    def load_for_canvas(self, index: int) -> np.ndarray | DeviceImage:
        """Return a sample's resized image, or what stands for it if the images lie on the device."""
        return self.device_images[self.image_indices[index]] if self.device_images else self.load_resized(index)

    def upload_obstacle(self) -> str:
        """Return why the device can't make this dataset's samples, or ''."""
        return "AUGMENT.BLUR or JPEG is on" if self.augment_settings.BLUR or self.augment_settings.JPEG else ""

    def on_device(self, device: torch.device, room: float) -> tuple[Self, FinishBatch]:
        """Upload the images or, if that can't be, let the workers send 8-bit pixels for the device to normalise."""
        from pipeline.data.samples.device_augment import DeviceAugmenter, upload_images

        sizes = self._resized_sizes(self.image_indices)
        needed = self.CHANNELS * sum(height * width for height, width in sizes.values())
        obstacle = self.upload_obstacle()
        if not obstacle and needed > room:
            obstacle = f"their {needed >> 20} MB are more than the {int(room) >> 20} allowed"
        dataset, pixels = copy.copy(self), None
        if obstacle:
            if room:
                log.info(f"The images stay on the host, since {obstacle}.")
            dataset.normalises = False
        else:
            pixels, dataset.device_images = upload_images(sizes, self.CHANNELS, self.read_resized, device)
            dataset.image_cache = None
        return dataset, DeviceAugmenter(self.preprocess, device, pixels, self.PADDING_ID)


def _to_tensor(target: np.ndarray | int) -> Tensor | int:
    import torch

    return torch.from_numpy(target) if isinstance(target, np.ndarray) else target
