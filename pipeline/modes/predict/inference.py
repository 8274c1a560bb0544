"""One image through a task's model, for the predict command and for a Model alike."""

import inspect
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.engine.loading import run_model
from pipeline.errors import UsageError
from pipeline.imaging.images import Preprocess
from pipeline.run.run import Run
from pipeline.tasks.boxes.decoder import Boxes
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.tags.decoder import TagScores
from pipeline.tensors import flatten_tensors
from pipeline.types import Answer, Arrays


def require_image_input(run: Run) -> None:
    meta = inspect.signature(run.task.model.forward).parameters.get("meta")
    if (meta and meta.default is meta.empty) or (run.models.step and len(run.models.input_shape) != 3):
        raise UsageError("`predict` gives a model one image, but this one was trained on other inputs")


def forward_image(run: Run, preprocess: Preprocess, image: np.ndarray) -> Any:
    """Return the model's output for an RGB image, as a batch of one."""
    return run_model(run.task.model, (preprocess(image)[None], None), run.task.device)


def to_arrays(output: Any) -> Arrays:
    return [tensor.detach().squeeze(0).cpu().numpy() for tensor in flatten_tensors(output)]


def decode_output(run: Run, image: np.ndarray, output: Any) -> Answer | None:
    """Return the decoder's answer for one image, or None if the task has no decoder."""
    decoder = run.decoder()
    return decoder.decode(to_arrays(output), run.preprocess().frame(image.shape)) if decoder else None


def decode_at_threshold(run: Run, decoder: Decoder, image: np.ndarray, output: Any, threshold: float) -> Answer:
    """Return the answer for an image and its tiles, with that threshold in place of each class's own."""
    if isinstance(decoder, TagScores):  # its `at_threshold` changes nothing, since a test needs the fitted ones
        decoder = replace(decoder, thresholds=[threshold] * len(decoder.classes))
    decoder, preprocess = decoder.at_threshold(threshold), run.preprocess()

    def decode(view: np.ndarray, view_output: Any) -> Answer:
        return decoder.decode(to_arrays(view_output), preprocess.frame(view.shape))

    def predict_tile(tile: np.ndarray) -> Answer:
        return decode(tile, forward_image(run, preprocess, tile))

    return decoder.merge_tile_predictions(decode(image, output), image, predict_tile)


def class_thresholds(decoder: Decoder | None) -> dict[str, float]:
    """Return the least score that a decoder of boxes or tags reports for each class, and nothing for any other."""
    if isinstance(decoder, TagScores):
        post = decoder.manifest_entry([[len(decoder.classes)]], ())
        return dict(zip(post["classes"], post["thresholds"], strict=True))
    return decoder.thresholds if isinstance(decoder, Boxes) else {}


def own_decoder(decoder: Decoder | None) -> object:
    """Return a user's decoder itself, where `decoder` is our wrapper of it."""
    return getattr(decoder, "wrapped", decoder)


def object_fields(decoder: Decoder | None) -> Collection[str]:
    """Return the fields of a user's answers that have an item for each object."""
    return getattr(own_decoder(decoder), "object_fields", ())
