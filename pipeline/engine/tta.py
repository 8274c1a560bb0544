"""Test-time augmentation: answers fused from several views of each photo, for where accuracy comes before speed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from pipeline.data.protocol import subsample_evenly
from pipeline.engine.evaluate import eval_mode
from pipeline.engine.loading import run_model
from pipeline.geometry import box_area
from pipeline.imaging.images import Preprocess
from pipeline.run.run import Run
from pipeline.tasks.decoder import Decoder, unbatch_outputs
from pipeline.tasks.spec import FuseViews, View
from pipeline.types import Answer, Truth

DEFAULT_ZOOMS = (0.8, 1.25)
MAX_ZOOM = 2.0
EASY_SIDE = 48  # in the input's pixels. Smaller objects are found and fitted better when they are enlarged
MAX_MEASURED_PHOTOS = 300


class TtaPredictor:
    """Runs a photo as it is, flipped if training flips too, and at other sizes if the model takes them."""

    def __init__(self, run: Run, decoder: Decoder, fuse: FuseViews, min_score: float) -> None:
        self.run, self.fuse = run, fuse
        self.decoder = decoder.at_threshold(min_score)
        preprocess = run.preprocess()
        self.scales = [preprocess]
        if hasattr(run.task.model, "strides") and not run.pipe.DATA.TILE:
            labelled = subsample_evenly(run.splits.plain_train, MAX_MEASURED_PHOTOS)
            zooms = choose_zooms(map(labelled.truth, range(len(labelled))), preprocess)
            self.scales += [_zoomed(preprocess, zoom, max(run.task.model.strides)) for zoom in zooms]
        self.flips = [False, True] if getattr(run.splits.train, "is_symmetric", False) else [False]

    def answers(self, photos: Iterable[np.ndarray]) -> Iterator[Answer]:
        """Yield each RGB photo's answer. Only a batch of them is held at a time."""
        photos = iter(photos)
        while batch := list(islice(photos, self.run.pipe.TEST.BATCH_SIZE)):
            with eval_mode(self.run):
                by_augmentation = [self._views(batch, scale, flip) for flip in self.flips for scale in self.scales]
            for photo, *views in zip(batch, *by_augmentation, strict=True):
                yield self.fuse(views, photo.shape[:2])

    def _views(self, photos: list[np.ndarray], preprocess: Preprocess, is_mirrored: bool) -> list[View]:
        if is_mirrored:
            photos = [np.ascontiguousarray(photo[:, ::-1]) for photo in photos]
        answers = self._predict(photos, preprocess)
        if self.run.pipe.DATA.TILE:
            answers = [
                self.decoder.merge_tile_predictions(answer, photo, lambda tile: self._predict([tile], preprocess)[0])
                for answer, photo in zip(answers, photos, strict=True)
            ]
        return [View(answer, is_mirrored) for answer in answers]

    def _predict(self, photos: list[np.ndarray], preprocess: Preprocess) -> list[Answer]:
        inputs = torch.stack([preprocess(photo) for photo in photos])
        outputs = unbatch_outputs(run_model(self.run.task.model, (inputs, None), self.run.task.device))
        frames = (preprocess.frame(photo.shape) for photo in photos)
        return list(map(self.decoder.decode, outputs, frames))


def choose_zooms(gts: Iterable[Truth], preprocess: Preprocess) -> tuple[float, float]:
    """Return two enlargements if most objects are small and the photos have pixels to spare, or else the defaults."""
    useful_zooms: list[float] = []
    for gt in gts:
        downscale = np.sqrt(np.prod(gt.size) / np.prod(preprocess.scaled_size(gt.size)))
        sides = np.sqrt(box_area(gt.boxes)) / downscale
        useful_zooms.extend(np.minimum(EASY_SIDE / np.maximum(sides, 1), downscale))
    zoom = min(float(np.median(useful_zooms or [1])), MAX_ZOOM)
    return (zoom**0.5, zoom) if zoom > max(DEFAULT_ZOOMS) else DEFAULT_ZOOMS


def _zoomed(preprocess: Preprocess, zoom: float, stride: int) -> Preprocess:
    height, width = (stride * max(round(side * zoom / stride), 1) for side in preprocess.size)
    return replace(preprocess, size=(height, width))
