"""MNIST's IDX files, gzipped or not, as Fashion-MNIST, KMNIST and others use them too."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterable

import numpy as np

from pipeline import UsageError
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.stores import ArrayStore
from pipeline.data.formats.shapes import ImageEntry
from pipeline.data.samples.classification import ClassificationDataset
from pipeline.errors import DataError, Problem

MAX_BYTES = 2_000_000_000
SPLIT_OF_PREFIX = {"train": "train", "t10k": "test", "test": "test", "val": "val"}


class MnistDataset(ClassificationDataset):
    INPUT_SIZE = (28, 28)

    def read(self, tree: FileTree) -> Iterable[ImageEntry]:
        paths = {}
        for file in reversed(tree.files):
            if match := re.search(r"(train|t10k|test|val)-(images|labels)[-.]idx\d-ubyte(\.gz)?$", file):
                paths[SPLIT_OF_PREFIX[match[1]], match[2]] = tree.path(file)
        if not paths:
            raise UsageError(f"{self.root} holds no IDX files; for folders of images, use --cfg imagefolder.yml")
        images, labels = {}, {}
        for split in sorted({split for split, _ in paths}, reverse=True):
            image_file, label_file = paths.get((split, "images")), paths.get((split, "labels"))
            if not (image_file and label_file):
                raise UsageError(f"{self.root} needs both the images and the labels of its {split} split")
            images[split], labels[split] = _read_idx(image_file, dimensions=3), _read_idx(label_file, dimensions=1)
            if len(images[split]) != len(labels[split]):
                raise UsageError(f"{label_file} has {len(labels[split])} labels for {len(images[split])} images")
        self.store = ArrayStore(self.root, images)
        tree.metadata.add_classes(map(str, np.unique(np.concatenate(list(labels.values())))))
        return (
            ImageEntry(f"{split}/{row}", "", [split], [str(label)])
            for split in labels
            for row, label in enumerate(labels[split].tolist())
        )


def _read_idx(path: str, dimensions: int) -> np.ndarray:
    try:
        with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
            magic, *shape = struct.unpack(f">{dimensions + 1}I", file.read(4 * (dimensions + 1)))
            if magic != 0x800 + dimensions or not 0 < math.prod(shape) <= MAX_BYTES:
                raise ValueError("its header is wrong, or claims over 2 GB")
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise DataError([Problem(path, None, f"not a whole IDX file: {error}")]) from None
