"""Photos with no labels, which are enough to prove and calibrate the bundle of a model that is already trained."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from pipeline import Preprocess, UsageError, read_image
from pipeline.data.folder.names import is_image
from pipeline.data.folder.tree import Tree
from pipeline.log import log

__all__ = ["UnlabelledPhotos"]


class UnlabelledPhotos:
    """The photos under the root or, if DATA.ROOT is empty, views of a few that come with our libraries."""

    labelled = False

    def __init__(self, root: str, train: bool = True, cfg: Any = None) -> None:
        self.preprocess, self.classes = Preprocess.from_config(cfg), cfg.PIPELINE.DATA.CLASSES
        self.sources: list[Any] = _photos(Path(root)) if cfg.PIPELINE.DATA.ROOT else list(_samples())
        if train and cfg.PIPELINE.DEPLOY.PRECISION == "int8" and not cfg.PIPELINE.DATA.ROOT:
            log.warning("int8 is calibrated on three sample photos; --source FOLDER calibrates it on yours")

    def __len__(self) -> int:
        return len(self.sources)

    def source(self, index: int) -> Any:
        return self.sources[index]

    def __getitem__(self, index: int) -> tuple[Any, np.ndarray]:
        source = self.sources[index]
        return self.preprocess(read_image(source) if isinstance(source, str) else source), np.zeros((0, 5), "f4")


def _photos(root: Path) -> list[str]:
    tree = Tree(root)
    found = [str(root)] if root.is_file() else [tree.path(file) for file in tree.files if is_image(file)]
    if not found:
        raise UsageError(f"{root} holds no photos")
    return found


def _samples() -> Iterator[np.ndarray]:
    photos = [files("sklearn") / "datasets/images" / name for name in ("china.jpg", "flower.jpg")]
    for photo in [files("matplotlib") / "mpl-data/sample_data/grace_hopper.jpg", *photos]:
        image = read_image(photo.read_bytes())
        height, width = image.shape[0] // 3, image.shape[1] // 3
        yield from (image, image[:, ::-1], image[:-height, :-width], image[height:, width:], image[:, width:-width])
