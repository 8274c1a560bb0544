"""Every runtime. A bundle's infer.py lists only its own."""

from .backend import Backend
from .litert import LiteRtBackend
from .ncnn import NcnnBackend
from .onnxruntime import OnnxRuntimeBackend
from .openvino import OpenVinoBackend
from .web import WebBackend

BACKENDS: list[type[Backend]] = [NcnnBackend, OnnxRuntimeBackend, OpenVinoBackend, LiteRtBackend, WebBackend]
