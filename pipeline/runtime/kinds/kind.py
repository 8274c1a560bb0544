"""What each kind of answer declares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..image import Frame
from ..manifest import Manifest
from ..types import Answer, PostProcess


class Kind(NamedTuple):
    name: str  # of its module here too
    tasks: tuple[str, ...]  # the values of the manifest's `task` that it decodes
    decode: Callable[[Sequence[np.ndarray], Frame, PostProcess], Answer]
    cpp: str  # its C++ is the struct <Cpp>Kind in edgepipe_<cpp>.h
    object_fields: tuple[str, ...] = ()  # the answer's fields that hold numbers for each of its `labels`
    pictures: tuple[str, ...] = ()  # and those that are 8-bit images of the photo's size
    # Takes the answer for a whole photo, the photo, a function that answers for any part of it, and the decoding.
    look_closer: Callable[[Answer, np.ndarray, Callable[[np.ndarray], Answer], PostProcess], Answer] | None = None
    # For the test vectors: further numbers for each object, from what its `object_fields` don't show.
    fingerprints: Callable[[Answer], Sequence[Any]] | None = None
    # The score thresholds that the test vectors try, exact in float32. The first with a steady answer is used.
    thresholds: tuple[float, ...] = (0.0, 2**-6, 2**-4, 0.25, 0.5, 0.875)
    load_decoder: Callable[[Manifest], Any] | None = None  # for a bundle that brings its own code


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.astype(np.float64).clip(-500)))
