"""Answers from several looks at each photo, for where being right matters more than being quick."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pipeline.data.protocol import spread
from pipeline.engine.evaluate import evaluating
from pipeline.engine.loading import forward
from pipeline.geometry import box_area
from pipeline.imaging.images import Preprocess
from pipeline.run.run import Run
from pipeline.tasks.auditing import FuseViews, View
from pipeline.tasks.decoder import Decoder, each_sample
from pipeline.types import Answer, Truth

if TYPE_CHECKING:
    from pipeline.base import Pipeline

USUAL_ZOOMS, MOST_ZOOM = (0.8, 1.25), 2.0
EASY_SIDE = 48  # in the input's pixels. Smaller objects are found and fitted better when they are enlarged
MOST_MEASURED = 300  # photos


class Viewer:
    """Looks at a photo as it is, in a mirror if training did so too, and at other sizes if the model takes them."""

    def __init__(self, run: Run, task: Pipeline, decoder: Decoder, fuse: FuseViews, least_score: float) -> None:
        self.run, self.task, self.fuse = run, task, fuse
        self.decoder = decoder.at_threshold(least_score)
        self.looks = [(run.preprocess(), False)]
        if hasattr(task.model, "strides") and not run.pipe.DATA.TILE:
            labelled = spread(run.splits.plain_train, MOST_MEASURED)
            zooms = zooms_for(map(labelled.truth, range(len(labelled))), run.preprocess())
            self.looks += [(_zoomed(run.preprocess(), zoom, max(task.model.strides)), False) for zoom in zooms]
        if getattr(run.splits.train, "is_symmetric", False):
            self.looks += [(preprocess, True) for preprocess, _ in self.looks]

    def answers(self, photos: Iterable[np.ndarray]) -> Iterator[Answer]:
        """For RGB photos, of which only a batch is held at a time."""
        photos = iter(photos)
        while batch := list(islice(photos, self.run.pipe.TEST.BATCH_SIZE)):
            with evaluating(self.run):
                seen = [self._views(batch, *look) for look in self.looks]
            for photo, *views in zip(batch, *seen, strict=True):
                yield self.fuse(views, photo.shape[:2])

    def _views(self, photos: list[np.ndarray], preprocess: Preprocess, is_mirrored: bool) -> list[View]:
        shown = [np.ascontiguousarray(photo[:, ::-1]) for photo in photos] if is_mirrored else photos
        answers = self._decoded(shown, preprocess)
        if self.run.pipe.DATA.TILE:
            look = lambda part: self._decoded([part], preprocess)[0]  # noqa: E731
            answers = [self.decoder.look_closer(*pair, look) for pair in zip(answers, shown, strict=True)]
        return [View(answer, is_mirrored) for answer in answers]

    def _decoded(self, photos: list[np.ndarray], preprocess: Preprocess) -> list[Any]:
        inputs = torch.stack([preprocess(photo) for photo in photos])
        outputs = each_sample(forward(self.task.model, (inputs, None), self.task.device))
        frames = (preprocess.frame(photo.shape) for photo in photos)
        return list(map(self.decoder.decode, outputs, frames))


def zooms_for(truths: Iterable[Truth], preprocess: Preprocess) -> tuple[float, float]:
    """Two closer looks if the objects are mostly small and the photos have pixels to spare, or else the usual two."""
    useful: list[float] = []
    for truth in truths:
        shrinking = np.sqrt(np.prod(truth.size) / np.prod(preprocess.scaled_size(truth.size)))
        sides = np.sqrt(box_area(truth.boxes)) / shrinking
        useful.extend(np.minimum(EASY_SIDE / np.maximum(sides, 1), shrinking))
    closest = min(float(np.median(useful or [1])), MOST_ZOOM)
    return (closest**0.5, closest) if closest > max(USUAL_ZOOMS) else USUAL_ZOOMS


def _zoomed(preprocess: Preprocess, zoom: float, stride: int) -> Preprocess:
    height, width = (stride * max(round(side * zoom / stride), 1) for side in preprocess.size)
    return replace(preprocess, size=(height, width))
