"""The outputs as they are, by name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..image import Frame
from ..types import Answer, PostProcess
from .kind import Kind


def decode_raw(outputs: Sequence[np.ndarray], frame: Frame, post: PostProcess) -> Answer:
    return {"outputs": {entry["name"]: output for entry, output in zip(post["outputs"], outputs)}}


RAW = Kind("raw", ("raw",), decode_raw)
