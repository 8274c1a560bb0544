"""Photos with no labels, which are enough to prove and calibrate the bundle of a model that is already trained."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from easydict import EasyDict

from pipeline import Preprocess, UsageError, read_image
from pipeline.data.folder.file_tree import FileTree
from pipeline.data.folder.names import is_image
from pipeline.imaging.file_kinds import find_kind
from pipeline.imaging.images import load_pixels
from pipeline.log import log
from pipeline.types import ImageSource

if TYPE_CHECKING:
    from torch import Tensor


class UnlabelledPhotos:
    """The photos under the root or, if DATA.ROOT is empty, views of a few that come with our libraries."""

    labelled = False

    def __init__(self, root: str, train: bool, cfg: EasyDict) -> None:
        self.preprocess, self.classes = Preprocess.from_config(cfg), cfg.PIPELINE.DATA.CLASSES
        self.sources = _list_photos(Path(root)) if cfg.PIPELINE.DATA.ROOT else list(_sample_views())
        if train and cfg.PIPELINE.DEPLOY.PRECISION == "int8" and not cfg.PIPELINE.DATA.ROOT:
            log.warning("int8 is calibrated on three sample photos; --source FOLDER calibrates it on yours")

    def __len__(self) -> int:
        return len(self.sources)

    def source(self, index: int) -> ImageSource:
        return self.sources[index]

    def __getitem__(self, index: int) -> tuple["Tensor", np.ndarray]:
        return self.preprocess(load_pixels(self.sources[index])), np.zeros((0, 5), np.float32)


def _list_photos(root: Path) -> list[str]:
    if root.is_file() and not is_image(root.name) and (kind := find_kind(root)):
        raise UsageError(f"{root} is {kind.value}; a bundle is proven on a photo, or a folder of them")
    tree = FileTree(root)
    photos = [str(root)] if root.is_file() else [tree.path(file) for file in tree.files if is_image(file)]
    if not photos:
        raise UsageError(f"{root} holds no photos")
    return photos


def _sample_views() -> Iterator[np.ndarray]:
    photos = [files("sklearn") / "datasets/images" / name for name in ("china.jpg", "flower.jpg")]
    for photo in [files("matplotlib") / "mpl-data/sample_data/grace_hopper.jpg", *photos]:
        image = read_image(photo.read_bytes())
        height, width = image.shape[0] // 3, image.shape[1] // 3
        yield from (image, image[:, ::-1], image[:-height, :-width], image[height:, width:], image[:, width:-width])
