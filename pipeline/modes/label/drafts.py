"""Writing label/: a draft in each format, from answers that are kept so that a stopped run can go on."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.drafts import Drafts, ShapeConverter
from pipeline.errors import UsageError
from pipeline.imaging.drawing import as_jpeg
from pipeline.imaging.images import image_size, read_image
from pipeline.log import log, progress_bar
from pipeline.results.files import as_json
from pipeline.results.names import ANSWERED, LABEL
from pipeline.run.run import Run
from pipeline.types import Answer


class ImageToLabel(NamedTuple):
    split: str  # '' if the photos have none
    stem: str
    original: Path | np.ndarray  # its file or, for a video's frame, its pixels
    known: Answer | None = None  # the user's own boxes


class Work(NamedTuple):
    """The photos, and the way to the labels of each."""

    photos: Iterator[ImageToLabel]
    total: int
    to_shapes: ShapeConverter
    classes: Sequence[str]
    points: Sequence[str]
    has_boxes: bool
    answer: Callable[[ImageToLabel, np.ndarray], Answer]
    maker: list[Any]  # all that the answers depend on, beside the photos


def write_drafts(run: Run, work: Work) -> None:
    drafting = _Drafting(run, work)
    with progress_bar("label", work.total) as advance:
        for photo in work.photos:
            drafting.add(photo)
            advance()
    drafting.finish()


class _Drafting:
    def __init__(self, run: Run, work: Work) -> None:
        self.results, self.pipe, self.work = run.results, run.pipe, work
        self.drafts = Drafts(run.pipe.PREDICT.DRAFTS or ["coco"], work.to_shapes, work.classes, work.points, self._save)
        if not self.drafts.writers:
            raise UsageError("none of the formats in PIPELINE.PREDICT.DRAFTS can hold these labels")
        self.written: set[str] = set()
        self.photos = self.labels = self.reused = 0

    def add(self, photo: ImageToLabel) -> None:
        """One that can't be read is passed over, with a warning."""
        original = photo.original
        if isinstance(original, Path):
            try:
                image_size(original, self.pipe.DATA.MAX_MEGAPIXELS)
                image, suffix, content = read_image(original), original.suffix, original.read_bytes()
            except (ValueError, UsageError) as error:
                log.warning(f"{original}: {error}" if isinstance(error, ValueError) else error)
                return
        else:
            image, suffix, content = original, ".jpg", as_jpeg(original)
        answer = self._answer(photo, image, content)
        self.drafts.add(photo.stem, suffix, content, image.shape[:2], answer, photo.split)
        self.photos += 1
        self.labels += len(answer["labels"])

    def finish(self) -> None:
        if not self.photos:
            raise UsageError("none of the photos could be read")
        folders = [str(self.results.root / LABEL / name) for name in self.drafts.finish()]
        self.drafts.mark_as_model_labelled()
        self.results.clear(LABEL, keep=self.written)
        if self.reused:
            log.info(f"{self.reused} photos were answered in an earlier run")
        log.info(f"Wrote {self.labels} labels for {self.photos} photos, as model-labelled, to {' and '.join(folders)}")

    def _save(self, name: str, content: str | bytes) -> None:
        self.written.add(self.results.write(f"{LABEL}/{name}", content))

    def _answer(self, photo: ImageToLabel, image: np.ndarray, content: bytes) -> Answer:
        """Each is saved as soon as it is made, under a digest of all that it depends on."""
        digest = hashlib.sha256(as_json([self.work.maker, photo.known]).encode() + content).hexdigest()
        name = f"{LABEL}/{ANSWERED}/{digest[:24]}.json"
        self.written.add(name)
        if saved := self.results.read(name):
            self.reused += 1
            return json.loads(saved)
        answer = self.work.answer(photo, image)
        if "mask" not in answer:  # a segmenter's is large, and quick to make again
            self.results.write(name, as_json(answer))
        return answer
