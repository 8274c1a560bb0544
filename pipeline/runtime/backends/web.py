"""Running a web bundle's network from Python. In a page, its infer.mjs does that."""

from .onnxruntime import OnnxRuntimeBackend


class WebBackend(OnnxRuntimeBackend):
    name = "web"
