"""Writing label/: a draft in each format, from answers that are cached so that a stopped run can go on."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.data.drafts import DraftExporter, ShapeConverter
from pipeline.errors import UsageError
from pipeline.imaging.drawing import encode_jpeg
from pipeline.log import log, progress_bar
from pipeline.results.files import as_json
from pipeline.results.names import ANSWER_CACHE, LABEL
from pipeline.run.run import Run
from pipeline.types import Answer


class ImageToLabel(NamedTuple):
    stem: str
    pixels: np.ndarray
    file: Path | None  # a video's frame has none
    split: str = ""
    gt: Answer | None = None  # the user's own boxes


class LabellingJob(NamedTuple):
    """The images, and the way to the labels of each."""

    images: Iterator[ImageToLabel]
    total: int
    answer: Callable[[ImageToLabel], Answer]
    cache_key: Sequence[object]  # all that the answers depend on, beside the images
    to_shapes: ShapeConverter
    classes: Sequence[str]
    points: Sequence[str] = ()
    has_boxes: bool = True


def write_drafts(run: Run, job: LabellingJob) -> None:
    """Label each image, and replace what label/ held before."""
    results = run.results
    written: set[str] = set()

    def save(name: str, content: str | bytes) -> None:
        written.add(results.write(f"{LABEL}/{name}", content))

    drafts = DraftExporter(run.pipe.PREDICT.DRAFTS or ["coco"], job.to_shapes, job.classes, job.points, save)
    if not drafts.writers:
        raise UsageError("none of the formats in PIPELINE.PREDICT.DRAFTS can hold these labels")
    photos = labels = cache_hits = 0
    with progress_bar("label", job.total) as advance:
        for image in job.images:
            suffix = image.file.suffix if image.file else ".jpg"
            content = image.file.read_bytes() if image.file else encode_jpeg(image.pixels)
            digest = hashlib.sha256(as_json([job.cache_key, image.gt]).encode() + content).hexdigest()
            cache_name = f"{LABEL}/{ANSWER_CACHE}/{digest[:24]}.json"
            written.add(cache_name)
            if cached := results.read(cache_name):
                answer = json.loads(cached)
                cache_hits += 1
            else:
                answer = job.answer(image)
                if "mask" not in answer:  # a segmenter's is large, and quick to make again
                    results.write(cache_name, as_json(answer))
            drafts.add(image.stem, suffix, content, image.pixels.shape[:2], answer, image.split)
            photos += 1
            labels += len(answer["labels"])
            advance()
    if not photos:
        raise UsageError("none of the photos could be read")

    folders = " and ".join(str(results.root / LABEL / name) for name in drafts.finish())
    drafts.mark_as_model_labelled()
    results.clear(LABEL, keep=written)
    if cache_hits:
        log.info(f"{cache_hits} photos were answered in an earlier run")
    log.info(f"Wrote {labels} labels for {photos} photos, as model-labelled, to {folders}")
