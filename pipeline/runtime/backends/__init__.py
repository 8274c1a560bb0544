"""A backend for each runtime that can run the network. A bundle's infer.py holds only its own."""

from .backend import Backend
from .litert import LiteRtBackend
from .ncnn import NcnnBackend
from .onnxruntime import OnnxRuntimeBackend
from .openvino import OpenVinoBackend
from .web import WebBackend

BACKENDS: list[type[Backend]] = [NcnnBackend, OnnxRuntimeBackend, OpenVinoBackend, LiteRtBackend, WebBackend]
