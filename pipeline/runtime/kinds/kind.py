"""What each kind of answer declares."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..image import Frame
from ..manifest import Manifest
from ..types import Answer, Arrays, PostProcess, Predict


class Kind(NamedTuple):
    """How a bundle decodes one kind of answer. A module of this folder defines each, under its name in capitals."""

    name: str  # also of its module here, of its C++ header edgepipe_<name>.h, and of its JavaScript module
    tasks: tuple[str, ...]  # the values of the manifest's `task` that it decodes
    decode: Callable[[Arrays, Frame, PostProcess], Answer]
    object_fields: tuple[str, ...] = ()  # the answer's fields that hold numbers for each of its `labels`
    image_fields: tuple[str, ...] = ()  # and those that are 8-bit images of the photo's size
    # Takes the answer for a whole photo, the photo, a function that answers for any part of it, and the decoding.
    merge_tile_predictions: Callable[[Answer, np.ndarray, Predict, PostProcess], Answer] | None = None
    # For the test vectors: extra numbers for each object, from what its `object_fields` don't show.
    fingerprints: Callable[[Answer], list[list[float]]] | None = None
    # The score thresholds that the test vectors try, exact in float32. The first with a steady answer is used.
    thresholds: tuple[float, ...] = (0.0, 2**-6, 2**-4, 0.25, 0.5, 0.875)
    # For the self-test, where the order of the outputs' rows is free: puts them into that of the stored outputs.
    align_outputs: Callable[[Arrays, Arrays], Arrays] = lambda outputs, stored: outputs
    load_decoder: Callable[[Manifest], Any] | None = None  # for a bundle that carries a user's decoder


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.astype(np.float64).clip(-500)))
