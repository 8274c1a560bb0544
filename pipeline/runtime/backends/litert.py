"""Running the network with LiteRT."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..manifest import BundleError, Manifest
from .backend import Backend, Request, without_batch_axis


class LiteRtBackend(Backend):
    name = "litert"
    suffix = ".tflite"
    package = "ai-edge-litert"

    def __init__(self, manifest: Manifest, request: Request) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._manifest, self.arithmetic = manifest, "fp32"
        file = manifest.file("tflite")
        try:
            self.net = Interpreter(str(file), num_threads=request.threads or None)
            self.net.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise BundleError(f"LiteRT could not load {file}: {error}") from None
        signature = self.net.get_signature_runner()
        self._inputs = _in_order(signature.get_input_details())
        self._outputs = _in_order(signature.get_output_details())

    def run(self, inputs: Sequence[np.ndarray], inner: Sequence[str] = ()) -> list[np.ndarray]:
        for tensor, array in zip(self._inputs, inputs):
            self.net.set_tensor(tensor["index"], _as_stored(array, tensor).reshape(tensor["shape"]))
        self.net.invoke()
        outputs = (_as_real(self.net.get_tensor(tensor["index"]), tensor) for tensor in self._outputs)
        maps = without_batch_axis(outputs, self._manifest)
        for output, scales in zip(maps, self._manifest.options.get("output_scales", ())):
            if scales:
                output *= np.array(scales, np.float32)[:, None, None]
        return maps


def _in_order(tensors: dict[str, Any]) -> list[dict[str, Any]]:
    """The signature numbers them, as args_0 or output_0. The file's own order may be another."""
    return [tensors[name] for name in sorted(tensors, key=lambda name: int(name.rpartition("_")[2]))]


def _as_stored(array: np.ndarray, tensor: dict[str, Any]) -> np.ndarray:
    """A model in full int8 takes whole numbers."""
    scale, zero = tensor["quantization"]
    if not scale:
        return array
    limits = np.iinfo(tensor["dtype"])
    return (np.rint(array / np.float32(scale)) + zero).clip(limits.min, limits.max).astype(tensor["dtype"])


def _as_real(array: np.ndarray, tensor: dict[str, Any]) -> np.ndarray:
    scale, zero = tensor["quantization"]
    return (array.astype(np.float32) - zero) * scale if scale else array
