"""What every built-in dataset shares: reading the folder once, checking it, splitting it, and loading its images."""

import copy
import gc
import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from itertools import compress
from operator import xor
from pathlib import Path
from textwrap import shorten
from typing import Any, ClassVar

import cv2
import numpy as np
from typing_extensions import Self

from pipeline.config.load import default_config
from pipeline.data.folder.index import Index
from pipeline.data.folder.model_labelled import empty_drafts
from pipeline.data.folder.names import split_name
from pipeline.data.folder.splitting import settle_splits
from pipeline.data.folder.stores import Store
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.samples.augment import chance
from pipeline.data.samples.cache import ImageCache
from pipeline.data.samples.canvas import Canvas, WarpRecorder
from pipeline.data.samples.pseudo_labelled import Unlabelled
from pipeline.errors import DataError, MissingSplitError, Problem, UsageError, suggest
from pipeline.geometry import Tile, mosaic_tiles, resize
from pipeline.imaging.images import Preprocess
from pipeline.log import log
from pipeline.types import Survey, Truth


class ImageDataset:
    """A subclass yields entries from `read`, and makes a sample from each in `__getitem__`."""

    RESIZE: ClassVar[str]
    INPUT_SIZE: ClassVar[tuple[int, int]]
    STRATIFIED: ClassVar[bool]
    CHANNELS: ClassVar[int] = 3  # of a scaled image
    NOT_CLASSES: ClassVar[tuple[str, ...]] = ()  # labels that mark regions to ignore
    augment_keys: ClassVar[tuple[str, ...]] = ("FLIP", "FLIP_VERTICAL", "COLOR", "SHIFT", "BLUR", "JPEG", "CALM_FINISH")

    def __init__(self, root: str, train: bool = True, cfg: Any = None, split: str | None = None) -> None:
        self.explore(root, cfg or default_config(), "headers")
        data = self.cfg.PIPELINE.DATA
        if split is None:
            held_out = data.TEST_SPLIT if split_name(data.TEST_SPLIT) in self.index.splits else data.VAL_SPLIT
            split = data.TRAIN_SPLIT if train else held_out
        if faults := [problem for problem in self.survey.problems if problem.fatal]:
            raise DataError(faults)
        self.select(split, train)

    @classmethod
    def inspect(cls, root: str, cfg: Any, depth: str) -> Self:
        """The dataset with its `survey`, whatever faults that holds. `depth` is labels, headers or pixels."""
        dataset = cls.__new__(cls)
        dataset.explore(root, cfg, depth)
        return dataset

    def read(self, tree: Tree) -> Iterable[Entry]:
        """Yield each image with its labels, and report faults to the tree. May set `store`."""
        raise NotImplementedError

    def require_folder(self) -> None:
        if not self.root.is_dir():
            raise UsageError(f"{self.root} is a file; give the dataset's folder, and unpack an archive first")

    def explore(self, root: str, cfg: Any, depth: str) -> None:
        self.cfg, self.root, self.depth, data = cfg, Path(root).expanduser(), depth, cfg.PIPELINE.DATA
        if not self.root.exists():
            raise UsageError(f"the data {self.root} doesn't exist; give its folder with --data DIR")
        self.store = Store(self.root)
        used = [split_name(name) for name in (data.TRAIN_SPLIT, data.VAL_SPLIT, data.TEST_SPLIT)]
        tree = Tree(self.root, [*used, *cfg.PIPELINE.TEST.SETS], data.CLASS_MAP)
        tree.needs_images = depth != "labels"
        self.legend = tree.legend
        with _without_collection():
            entries = self.read(tree)
            if self.STRATIFIED:  # an image whose one class is dropped goes too
                entries = (entry for entry in entries if tree.renamed(entry.labels[0]) is not None)
            self.index = index = Index(entries, tree, self.store, data, decode=depth == "pixels")
        if not len(index.labels) and not any(problem.fatal for problem in tree.problems):
            warned = [problem.message.removesuffix(" (this is the first)") for problem in tree.problems]
            tree.report("", None, "; ".join(["no image here has labels that this task can use", *warned[:3]]))
        made = None
        if depth == "labels" and not index.has_images and list(index.splits) == [""]:
            index.splits = {used[2]: index.splits[""]}  # labels alone can't have been trained on: score them all
        elif not any(problem.fatal for problem in tree.problems):
            made = settle_splits(index, tree, cfg, self.STRATIFIED)
        named = dict.fromkeys([*map(tree.renamed, self.legend.classes), *sorted(index.names)])
        found = [name for name in named if name is not None and name not in self.NOT_CLASSES]
        others = [name for name in index.splits if name != "trainval"]  # which only repeats train and val
        shown = [name for name in dict.fromkeys([*used, *others]) if name in index.splits]
        splits = {name or "all": self._describe(index.splits[name]) for name in shown}
        self._check_names(tree, found)
        self._check_classes(tree, found, {name: splits[name]["classes"] for name in used if name in splits})
        self.check(tree, {name: index.splits[name] for name in used if name in index.splits})
        self.unlearnable = self._check_learnable(tree, found, index.splits.get(used[0]))
        ids = {tree.renamed(name) or name: number for name, number in self.legend.category_ids.items()}
        self.survey = Survey(found, splits, tree.problems, made, ids, index.fingerprint(), self.legend.points)
        self.survey.model_labelled = set(compress(index.files, index.is_model_labelled))
        if len(index.sizes):
            height, width = np.median(index.sizes, 0).astype(int).tolist()
            self.survey.photo_size = height, width
        self.complete_index()

    def complete_index(self) -> None:
        """Add to a new index whatever the samples need beyond it."""

    def _describe(self, images: np.ndarray) -> dict[str, Any]:
        counts = {name: n for name, n in self.index.count_labels(images).items() if name not in self.NOT_CLASSES}
        described = {"images": len(images), "boxes": sum(counts.values()) if len(self.index.boxes) else 0}
        drafts = int(self.index.is_model_labelled[images].sum())
        return described | ({"model_labelled": drafts} if drafts else {}) | {"classes": counts}

    def _check_names(self, tree: Tree, found: list[str]) -> None:
        written, spellings = [*self.legend.classes, *self.index.written_names], defaultdict(list)
        for name in found:
            spellings[name.casefold()].append(name)
        for first, *others in (names for names in spellings.values() if len(names) > 1):
            merge = json.dumps(dict.fromkeys(others, first), ensure_ascii=False)
            message = (
                f"{first} and {', '.join(others)} differ only in case; DATA.CLASS_MAP: {merge} makes them one class"
            )
            tree.report("", None, message, fatal=False)
        for name in (name for name in tree.class_map if name not in (*written, "*", *tree.class_map.values())):
            if tree.renamed(name) is not None or not self.STRATIFIED:
                tree.report("", None, f"DATA.CLASS_MAP: the data has no {name}{suggest(name, written)}", fatal=False)

    def _check_classes(self, tree: Tree, found: list[str], counts: dict[str, dict[str, int]]) -> None:
        data = self.cfg.PIPELINE.DATA
        trained = counts.get(split_name(data.TRAIN_SPLIT))
        for split, classes in counts.items() if trained is not None else ():
            if lacking := [name for name in classes if name not in (trained or ())]:
                tree.report("", None, f"{split} has classes that training lacks: {', '.join(lacking)}", fatal=False)
        if found and data.CLASSES and (absent := [name for name in data.CLASSES if name not in found]):
            message = f"the data has no {', '.join(absent)} of DATA.CLASSES; its classes are {', '.join(found)}"
            tree.report("", None, message, fatal=len(absent) == len(data.CLASSES))
        if data.CLASSES and (others := [name for name in found if name not in data.CLASSES]):
            tree.report("", None, f"labels that are not in DATA.CLASSES are left out: {', '.join(others)}", fatal=False)

    def learnable(self, images: np.ndarray) -> dict[str, Collection[str]]:
        """Each cause that can leave a class with nothing to learn from, with the classes that escape it there."""
        return {"no annotations": self.index.count_labels(images)}

    def needs_labels(self, name: str) -> bool:
        return True

    def _check_learnable(self, tree: Tree, found: list[str], training: np.ndarray | None) -> Problem | None:
        """Says which classes training has nothing of. Returns the fault, if that is all of them."""
        if training is None or self.depth == "labels" or any(problem.fatal for problem in tree.problems):
            return None
        wanted = self.cfg.PIPELINE.DATA.CLASSES or found
        left = [name for name in found if name in wanted and self.needs_labels(name)]
        causes = []
        for cause, escaping in self.learnable(training).items():
            if lacking := [name for name in left if name not in escaping]:
                causes.append(f"{shorten(', '.join(lacking), 300)}: {cause}")
                left = [name for name in left if name in escaping]
        if not causes:
            return None
        what = "for these classes" if left else "at all"
        # Such data can still be tested on, so only the check and training itself refuse it.
        is_fatal = not left and self.depth == "pixels"
        tree.report("", None, f"training has nothing to learn from {what}. {'; '.join(causes)}", is_fatal)
        return None if left else tree.problems[-1]

    def check(self, tree: Tree, splits: dict[str, np.ndarray]) -> None:
        """In the deep check, find the same picture in two splits, or under two classes."""
        seen: dict[bytes, tuple[int, str]] = {}
        for split, images in splits.items() if self.depth == "pixels" else ():
            for image in images.tolist():
                file = self.index.files[image]
                source = self.store.source(file)
                content = Path(source).read_bytes() if isinstance(source, str) else bytes(source)
                first, first_split = seen.setdefault(hashlib.sha256(content).digest(), (image, split))
                labels = [self.index.truth(n).labels for n in (first, image)] if first != image else [[], []]
                twice = [f"in both {first_split} and {split}"] * (first != image and first_split != split)
                twice += ["under two classes"] * (self.STRATIFIED and labels[0] != labels[1])
                if twice:
                    tree.report(
                        file, None, f"the same image as {self.index.files[first]}, {' and '.join(twice)}", False
                    )

    def select(self, split: str, train: bool) -> None:
        splits, name = self.index.splits, split_name(split)
        if name not in splits and name != "all":
            raise MissingSplitError(
                f"{self.root} has no labelled split {split!r}; it has {', '.join(splits) or 'none'}"
            )
        if train and self.unlearnable:
            raise DataError([self.unlearnable])
        self.images = splits[name] if name in splits else np.arange(len(self.index.files))
        if train or name == split_name(self.cfg.PIPELINE.DATA.TRAIN_SPLIT):
            self.images = self.images[~empty_drafts(self.index)[self.images]]
        self.train, self.progress = train, 0.0
        self.held: ImageCache | None = None
        self.held_indices: Sequence[int] = ()
        self.on_the_device: dict[int, Any] = {}  # where each image lies there, if they all do
        self.normalises = True

    def view(self, split: str, train: bool) -> Self:
        """Another split of the same data, without reading it again."""
        other = copy.copy(self)
        other.select(split, train)
        return other

    def subset(self, indices: Sequence[int]) -> Self:
        other = copy.copy(self)
        other.images, other.held, other.held_indices = self.images[list(indices)], None, ()
        return other

    def unlabelled(self, root: Path) -> Unlabelled:
        return Unlabelled(root, self.cfg.PIPELINE.DATA.MAX_MEGAPIXELS)

    def with_index(self, index: Index) -> Self:
        """A training set whose samples are made in the same way, from other photos and labels."""
        other = copy.copy(self)
        other.index, other.store = index, index.store
        vars(other).pop("class_numbers", None)
        other.complete_index()
        other.select("all", train=True)
        other.normalises = self.normalises
        return other

    @property
    def is_symmetric(self) -> bool:
        return self.cfg.PIPELINE.AUGMENT.FLIP > 0

    @property
    def classes(self) -> list[str]:
        return self.cfg.PIPELINE.DATA.CLASSES or self.survey.classes

    @cached_property
    def preprocess(self) -> Preprocess:
        cv2.setNumThreads(0)  # its threads would fight the loader workers and torch's for the cores
        return Preprocess.from_config(self.cfg, self.INPUT_SIZE, self.RESIZE)

    @cached_property
    def class_numbers(self) -> np.ndarray:
        """For each of the index's names, its place in `classes`, or -1."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        return np.array([numbers.get(name, -1) for name in self.index.names])

    @property
    def mixes_samples(self) -> bool:
        """Whether mosaic, mixup and cutmix still apply. The last part of training is without them."""
        return self.progress < 1 - self.cfg.PIPELINE.AUGMENT.CALM_FINISH

    def set_progress(self, progress: float) -> None:
        self.progress = progress

    def scaled_size(self, size: Sequence[int]) -> tuple[int, int]:
        """What an image of that size is resized to before anything else is done to it."""
        return self.preprocess.scaled_size(size)

    def cache(self, indices: Sequence[int]) -> None:
        data, images = self.cfg.PIPELINE.DATA, self.images[list(indices)].tolist()
        sizes = {image: self.scaled_size(self.index.sizes[image].tolist()) for image in images}
        self.held = ImageCache(sizes, len(self.index.files), self.CHANNELS, data.CACHE_MB, data.NUM_WORKERS > 0)
        self.held_indices = np.array(indices) if 0 < len(indices) < len(self) else ()  # type: ignore[assignment]

    def any_index(self) -> int:
        """A random sample to mix in, from this process's own part if it has one."""
        return int(np.random.choice(self.held_indices)) if len(self.held_indices) else np.random.randint(len(self))

    def tiles(self, index: int) -> Iterator[tuple[Tile, int]]:
        """The parts of a training sample, each with the sample to fill it from: one, or a mosaic's four."""
        height, width = self.preprocess.size
        joined = self.mixes_samples and chance(self.cfg.PIPELINE.AUGMENT.MOSAIC)
        for number, tile in enumerate(mosaic_tiles((height, width)) if joined else [Tile(0, 0, width, height)]):
            yield tile, self.any_index() if number else index

    def canvas(self) -> Canvas | WarpRecorder:
        return WarpRecorder() if self.on_the_device else Canvas(self.preprocess, self.normalises)

    def finished_on(
        self, device: Any, room: float, why_not: str = "", padding: float | None = None
    ) -> tuple[Self, Any]:
        """For `on_device`. The images go there unless there is a reason why not, and workers then send 8-bit pixels."""
        from pipeline.data.samples.batches import Finisher, hold

        view, store, settings = copy.copy(self), None, self.cfg.PIPELINE.AUGMENT
        sizes = {image: self.scaled_size(self.index.sizes[image].tolist()) for image in self.images.tolist()}
        size = self.CHANNELS * sum(height * width for height, width in sizes.values())
        why_not = why_not or "AUGMENT.BLUR or JPEG is on" * bool(settings.BLUR or settings.JPEG)
        if why_not := why_not or f"their {size >> 20} MB are more than the {int(room) >> 20} allowed" * (size > room):
            if room:
                log.info(f"The images stay on the host, since {why_not}.")
            view.normalises = False
        else:
            (store, view.on_the_device), view.held = hold(sizes, self.CHANNELS, self.read_scaled, device), None
        return view, Finisher(self.preprocess, device, store, padding)

    def scaled_image(self, index: int) -> np.ndarray:
        image = self.images[index]
        if self.on_the_device:
            return self.on_the_device[image]
        if self.held is None:
            return self.read_scaled(image)
        files = filter(None, (self.index.files[image], self.index.masks[image]))
        return self.held.get(image, reduce(xor, map(self.store.stamp, files)), partial(self.read_scaled, image))

    def read_scaled(self, image: int) -> np.ndarray:
        pixels = self.store.read(self.index.files[image])
        return resize(pixels, self.scaled_size(pixels.shape))

    def source(self, index: int) -> Any:
        """The original image, as a path, a file's bytes or RGB pixels."""
        return self.store.source(self.index.files[self.images[index]])

    def truth(self, index: int) -> Truth:
        return self.index.truth(self.images[index])

    def truths(self) -> Iterator[Truth]:
        return map(self.truth, range(len(self)))

    def __len__(self) -> int:
        return len(self.images)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Labels make millions of small objects with no cycles, which the collector would walk again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def stack(images: Sequence[Any]) -> Any:
    """A batch of CHW tensors, in the channels-last order that their pixels are in already."""
    import torch

    return torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
