"""Every runtime that a bundle can be made for."""

from pipeline.exporting.proof.target import Target
from pipeline.exporting.targets.litert.target import LiteRtTarget
from pipeline.exporting.targets.ncnn.target import NcnnTarget
from pipeline.exporting.targets.onnxruntime.target import OnnxRuntimeTarget
from pipeline.exporting.targets.openvino.target import OpenVinoTarget
from pipeline.exporting.targets.web.target import WebTarget

_ALL: list[type[Target]] = [NcnnTarget, OnnxRuntimeTarget, OpenVinoTarget, LiteRtTarget, WebTarget]
TARGETS = {target.backend.name: target for target in _ALL}
