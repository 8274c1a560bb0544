"""The photos to label: those of a folder or a video, or those of a dataset whose boxes are to be outlined."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.data.protocol import LabelledDataset
from pipeline.data.source import MediaSource
from pipeline.errors import UsageError
from pipeline.imaging.images import read_image
from pipeline.log import log
from pipeline.modes.label.cache import AnswerCache
from pipeline.modes.label.picking import pick_varied
from pipeline.progress import progress_bar
from pipeline.results.names import LABEL
from pipeline.run.run import Run
from pipeline.types import Answer


class ImageToLabel(NamedTuple):
    stem: str
    pixels: np.ndarray
    file: Path | None  # a video's frame has none
    split: str = ""
    gt: Answer | None = None  # the user's own boxes


class PhotosToLabel(NamedTuple):
    images: Iterator[ImageToLabel]
    total: int
    noun: str = "photo"


def open_source(run: Run, pick: int | None, cache: AnswerCache) -> PhotosToLabel:
    """Return the pictures of --source: all, or so many varied ones."""
    assert run.options.source
    reopen = partial(MediaSource, run.options.source, run.results.root, run.pipe.DATA.MAX_MEGAPIXELS)
    source = reopen()
    if source.video and source.video.is_live:
        raise UsageError(f"{source.name} has no end; record it, and label the file")
    if Path(run.options.source).expanduser().resolve().is_relative_to((run.results.root / LABEL).resolve()):
        raise UsageError(f"{source.name} lies in the folder that is written anew; choose another --output")
    noun, picked = "frame" if source.video else "photo", None
    if pick is not None:
        stamps = [(name, file.stat().st_size, file.stat().st_mtime_ns) for name, file in source.files.items()]
        key = "pick", pick, run.pipe.SEED, stamps
        picked = set(cache.get(key, b"", partial(_pick, source, pick, run.pipe.SEED)))
        log.info(f"Picked {len(picked)} varied {noun}s")
        if source.video:  # which can be read only once
            source.video.close()
            source = reopen()
        source.files = {name: file for name, file in source.files.items() if name in picked}
    pictures = ((name, pixels) for name, pixels in source if picked is None or name in picked)
    images = (ImageToLabel(source.stem(name), pixels, source.files.get(name)) for name, pixels in pictures)
    return PhotosToLabel(images, source.count if picked is None else len(picked), noun)


def _pick(source: MediaSource, count: int, seed: int) -> list[str]:
    names = []

    def pictures() -> Iterator[np.ndarray]:
        with progress_bar("pick", source.count) as advance:
            for name, pixels in source:
                names.append(name)
                yield pixels
                advance()

    return [names[place] for place in pick_varied(pictures(), count, seed)]


def open_boxes(run: Run) -> tuple[PhotosToLabel, list[str]]:
    """Return the photos of --data, each with its own boxes, and their classes."""
    dataset = run.splits.open("all")
    if not hasattr(dataset, "survey") or getattr(dataset, "task", "") != "boxes":
        raise UsageError("--outlines needs a dataset of boxes, in a format that edgepipe reads")
    survey = dataset.survey
    has_splits = not survey.made_split and "all" not in survey.splits
    views = {split: dataset.view(split, train=False) for split in survey.splits} if has_splits else {"": dataset}
    images = (image for split, view in views.items() for image in _images_with_boxes(view, split))
    return PhotosToLabel(images, sum(map(len, views.values()))), list(dataset.classes)


def _images_with_boxes(dataset: LabelledDataset, split: str) -> Iterator[ImageToLabel]:
    truths = [dataset.truth(index) for index in range(len(dataset))]
    stem_counts = Counter(Path(truth.file).stem.casefold() for truth in truths)
    for index, truth in enumerate(truths):
        stem = Path(truth.file).stem
        if stem_counts[stem.casefold()] > 1:
            stem += f"~{index}"
        kept = [row for row, name in enumerate(truth.labels) if name in dataset.classes and not truth.ignored[row]]
        gt = Answer(labels=[truth.labels[row] for row in kept], boxes=truth.boxes[kept].tolist())
        file = dataset.source(index)
        if not isinstance(file, str | Path):
            raise UsageError("--outlines needs a dataset whose photos are files of their own")
        try:
            yield ImageToLabel(stem, read_image(file), Path(file), split, gt)
        except UsageError as error:  # opening the dataset checked only the file's header
            log.warning(error)
