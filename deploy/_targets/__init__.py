"""Every runtime that a bundle can be made for."""

from .._proof.target import Target
from .litert.target import LiteRtTarget
from .ncnn.target import NcnnTarget
from .onnxruntime.target import OnnxRuntimeTarget
from .openvino.target import OpenVinoTarget
from .web.target import WebTarget

_ALL: list[type[Target]] = [NcnnTarget, OnnxRuntimeTarget, OpenVinoTarget, LiteRtTarget, WebTarget]
TARGETS = {target.backend.name: target for target in _ALL}
