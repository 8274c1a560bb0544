"""The usual zero-shot test sets, each under the root as torchvision lays it out. Nothing is downloaded."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from easydict import EasyDict

from pipeline import UsageError
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import is_image, is_junk
from pipeline.data.folder.stores import ArrayStore
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.samples.classification import ClassificationDataset

# torchvision's class for each name, and its arguments.
TORCHVISION: dict[str, tuple[str, Mapping[str, object]]] = {
    "dtd": ("DTD", {"split": "test"}),
    "flowers": ("Flowers102", {"split": "test"}),
    "cifar10": ("CIFAR10", {"train": False}),
    "cifar100": ("CIFAR100", {"train": False}),
    "car": ("StanfordCars", {"split": "test"}),
    "pet": ("OxfordIIITPet", {"split": "test"}),
    "caltech": ("Caltech101", {}),
    "aircraft": ("FGVCAircraft", {"split": "test"}),
    "food": ("Food101", {"split": "test"}),
    "sun": ("SUN397", {}),
    "sat": ("EuroSAT", {}),
}
NAMES = ("imagenet", *TORCHVISION)
# These two make their folder when it is missing, and the data's root is never written to.
REQUIRED_FOLDERS = {"caltech": "caltech101", "sat": "eurosat"}

Listing = tuple[list[str], list[tuple[str | Path, int]]]  # the class names, and each file with its class id


class NamedDataset(ClassificationDataset):
    """`split` is the dataset's name."""

    def __init__(self, root: str, train: bool, cfg: EasyDict, split: str) -> None:
        self.name = split
        super().__init__(root, train, cfg, "test")

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        try:
            names, samples = _list_imagenet(self.root) if self.name == "imagenet" else self._list_with_torchvision()
        except (OSError, RuntimeError, KeyError, ValueError) as error:
            raise UsageError(f"{self.name} is not under {self.root} as torchvision lays it out: {error}") from None
        counts, classes = Counter[str](), tree.metadata.classes
        for name in map(self._to_words, names):
            counts[name] += 1
            classes.append(name if counts[name] == 1 else f"{name} #{counts[name]}")
        files = [(os.path.relpath(file, self.root) if os.path.isabs(file) else str(file), n) for file, n in samples]
        return [ImageEntry(file, "", ["test"], [classes[class_id]]) for file, class_id in files]

    def _list_with_torchvision(self) -> Listing:
        from torchvision import datasets

        class_name, arguments = TORCHVISION[self.name]
        root = self.root.absolute()
        (root / REQUIRED_FOLDERS.get(self.name, "")).stat()
        dataset = getattr(datasets, class_name)(str(root), **arguments)
        if self.name.startswith("cifar"):
            self.store = ArrayStore(root, {self.name: dataset.data})
            return dataset.classes, [(f"{self.name}/{row}", label) for row, label in enumerate(dataset.targets)]
        if self.name == "caltech":
            folders = [Path(dataset.root, "101_ObjectCategories", name) for name in dataset.categories]
            numbered = zip(dataset.index, dataset.y, strict=True)
            return dataset.categories, [(folders[label] / f"image_{n:04}.jpg", label) for n, label in numbered]
        if not hasattr(dataset, "classes"):
            raise UsageError(f"this torchvision doesn't name the classes of {self.name}; upgrade it")
        # torchvision has no public way to its files that all its versions share.
        private = vars(dataset)
        files = private.get("_image_files") or private.get("_images")
        samples = zip(files, private["_labels"], strict=True) if files else private.get("_samples") or dataset.samples
        return dataset.classes, sorted((str(file), label) for file, label in samples)

    def _to_words(self, name: str) -> str:
        if self.name == "sat":  # AnnualCrop
            name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
        if self.name == "sun":  # church/indoor
            name = " ".join(reversed(name.split("/")))
        return name.replace("_", " ")


def _list_imagenet(root: Path) -> Listing:
    """List imagenet/val/<WordNet id>/. torchvision's own reader would write a file into the data's folder."""
    from open_clip import IMAGENET_CLASSNAMES
    from timm.data import ImageNetInfo

    class_ids = {wordnet_id: class_id for class_id, wordnet_id in enumerate(ImageNetInfo().label_names())}
    files = sorted(file for file in (root.absolute() / "imagenet/val").glob("n*/*") if not is_junk(file.name))
    if not files:
        raise FileNotFoundError("there are no images in imagenet/val/<WordNet id>/")
    return list(IMAGENET_CLASSNAMES), [(file, class_ids[file.parent.name]) for file in files if is_image(file.name)]
