"""Running the network with LiteRT."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..manifest import BundleError, Manifest
from ..types import Arrays
from .backend import Backend, BackendOptions, without_batch_axis


class LiteRtBackend(Backend):
    name = "litert"
    suffix = ".tflite"
    package = "ai-edge-litert"
    arithmetic = "fp32"

    def __init__(self, manifest: Manifest, options: BackendOptions) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._manifest = manifest
        file = manifest.file("tflite")
        try:
            self._interpreter = Interpreter(str(file), num_threads=options.threads or None)
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise BundleError(f"LiteRT could not load {file}: {error}") from None
        signature = self._interpreter.get_signature_runner()
        self._inputs = _sort_by_number(signature.get_input_details())
        self._outputs = _sort_by_number(signature.get_output_details())

    def run(self, inputs: Arrays, blob_names: Sequence[str] = ()) -> Arrays:
        for tensor, array in zip(self._inputs, inputs):
            self._interpreter.set_tensor(tensor["index"], _quantise(array, tensor).reshape(tensor["shape"]))
        self._interpreter.invoke()
        outputs = (_dequantise(self._interpreter.get_tensor(tensor["index"]), tensor) for tensor in self._outputs)
        maps = without_batch_axis(outputs, self._manifest)
        for output, scales in zip(maps, self._manifest.options.get("output_scales", ())):
            if scales:
                output *= np.array(scales, np.float32)[:, None, None]
        return maps


def _sort_by_number(tensors: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """Sort by the signature's numbers, as in args_0 or output_0. The file's own order may be another."""
    return [tensors[name] for name in sorted(tensors, key=lambda name: int(name.rpartition("_")[2]))]


def _quantise(array: np.ndarray, tensor: dict[str, Any]) -> np.ndarray:
    """Return the array as the tensor holds it: in whole numbers, for a model in full int8."""
    scale, zero_point = tensor["quantization"]
    if not scale:
        return array
    limits = np.iinfo(tensor["dtype"])
    return (np.rint(array / np.float32(scale)) + zero_point).clip(limits.min, limits.max).astype(tensor["dtype"])


def _dequantise(array: np.ndarray, tensor: dict[str, Any]) -> np.ndarray:
    scale, zero_point = tensor["quantization"]
    return (array.astype(np.float32) - zero_point) * scale if scale else array
