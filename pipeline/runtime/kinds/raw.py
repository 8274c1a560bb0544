"""The outputs as they are, by name."""

from ..image import Frame
from ..types import Answer, Arrays, PostProcess
from .kind import Kind


def decode_raw(outputs: Arrays, frame: Frame, post: PostProcess) -> Answer:
    return {"outputs": {entry["name"]: output for entry, output in zip(post["outputs"], outputs)}}


RAW = Kind("raw", ("raw",), decode_raw)
