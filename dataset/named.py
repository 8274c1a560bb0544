"""The usual zero-shot test sets, each under the root as torchvision lays it out. Nothing is downloaded."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline import UsageError
from pipeline.data.folder.names import is_image, is_junk
from pipeline.data.folder.stores import ArrayStore
from pipeline.data.folder.tree import Tree
from pipeline.data.formats.entry import Entry
from pipeline.data.samples.classification import ClassificationDataset

__all__ = ["NAMES", "NamedDataset"]

# torchvision's class for each name, and its arguments.
TEST: dict[str, Any] = {"split": "test"}
TORCHVISION: dict[str, tuple[str, dict[str, Any]]] = {
    "dtd": ("DTD", TEST),
    "flowers": ("Flowers102", TEST),
    "cifar10": ("CIFAR10", {"train": False}),
    "cifar100": ("CIFAR100", {"train": False}),
    "car": ("StanfordCars", TEST),
    "pet": ("OxfordIIITPet", TEST),
    "caltech": ("Caltech101", {}),
    "aircraft": ("FGVCAircraft", TEST),
    "food": ("Food101", TEST),
    "sun": ("SUN397", {}),
    "sat": ("EuroSAT", {}),
}
NAMES = ("imagenet", *TORCHVISION)
# These two make their folder when it is missing, and the data's root is never written to.
FOLDERS = {"caltech": "caltech101", "sat": "eurosat"}

Samples = list[tuple[Any, int]]


class NamedDataset(ClassificationDataset):
    """`split` is the dataset's name."""

    def __init__(self, root: str, train: bool, cfg: Any, split: str) -> None:
        self.name = split
        super().__init__(root, train, cfg, "test")

    def read(self, tree: Tree) -> Iterable[Entry]:
        try:
            names, samples = _imagenet(self.root) if self.name == "imagenet" else self._through_torchvision()
        except (OSError, RuntimeError, KeyError, ValueError) as error:
            raise UsageError(f"{self.name} is not under {self.root} as torchvision lays it out: {error}") from None
        seen, classes = Counter[str](), tree.legend.classes
        for name in map(self._readable, names):
            seen[name] += 1
            classes.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
        files = (os.path.relpath(file, self.root) if os.path.isabs(file) else file for file, _ in samples)
        return [Entry(file, "", ["test"], [classes[n]]) for file, (_, n) in zip(files, samples, strict=True)]

    def _through_torchvision(self) -> tuple[list[str], Samples]:
        from torchvision import datasets

        kind, options = TORCHVISION[self.name]
        root = self.root.absolute()
        (root / FOLDERS.get(self.name, "")).stat()
        data = getattr(datasets, kind)(str(root), **options)
        if self.name.startswith("cifar"):
            self.store = ArrayStore(root, {self.name: data.data})
            return data.classes, [(f"{self.name}/{n}", label) for n, label in enumerate(data.targets)]
        if self.name == "caltech":
            folders = [Path(data.root, "101_ObjectCategories", name) for name in data.categories]
            return data.categories, [
                (folders[y] / f"image_{n:04}.jpg", y) for n, y in zip(data.index, data.y, strict=True)
            ]
        if not hasattr(data, "classes"):
            raise UsageError(f"this torchvision doesn't name the classes of {self.name}; upgrade it")
        # torchvision has no public way to its files that all its versions share.
        own = vars(data)
        files = own.get("_image_files") or own.get("_images")
        samples = zip(files, own["_labels"], strict=True) if files else own.get("_samples") or data.samples
        return data.classes, sorted((str(file), label) for file, label in samples)

    def _readable(self, name: str) -> str:
        if self.name == "sat":  # AnnualCrop
            name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
        if self.name == "sun":  # church/indoor
            name = " ".join(reversed(name.split("/")))
        return name.replace("_", " ")


def _imagenet(root: Path) -> tuple[list[str], Samples]:
    """imagenet/val/<WordNet id>/. torchvision's own reader would write a file into the data's folder."""
    from open_clip import IMAGENET_CLASSNAMES
    from timm.data import ImageNetInfo

    numbers = {wordnet_id: number for number, wordnet_id in enumerate(ImageNetInfo().label_names())}
    files = sorted(file for file in (root.absolute() / "imagenet/val").glob("n*/*") if not is_junk(file.name))
    if not files:
        raise FileNotFoundError("there are no images in imagenet/val/<WordNet id>/")
    return list(IMAGENET_CLASSNAMES), [(file, numbers[file.parent.name]) for file in files if is_image(file.name)]
