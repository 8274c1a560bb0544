"""Running the network with ncnn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ..manifest import BundleError, Manifest
from .backend import Backend, Request

FP16_OPTIONS = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic")


class NcnnBackend(Backend):
    name = "ncnn"
    suffix = ".param"
    package = "ncnn"
    trials: ClassVar = {"fp16 off": {"fp16": False}, "fp16 on ": {"fp16": True}}

    def __init__(self, manifest: Manifest, request: Request) -> None:
        import ncnn

        self._network, self._mat = manifest.network, ncnn.Mat
        param, weights = manifest.file("param"), manifest.file("bin")
        options = manifest.options | ({} if request.fp16 is None else dict.fromkeys(FP16_OPTIONS, request.fp16))
        self.arithmetic = "fp16" if options.get("use_fp16_arithmetic") else "fp32"
        self.net = ncnn.Net()
        for name, value in options.items():
            setattr(self.net.opt, name, value)  # ncnn reads its options while loading
        if request.threads:
            self.net.opt.num_threads = request.threads
        if self.net.load_param(str(param)) or self.net.load_model(str(weights)):
            raise BundleError(f"ncnn could not load {param}")

    def run(self, inputs: Sequence[np.ndarray], inner: Sequence[str] = ()) -> list[np.ndarray]:
        with self.net.create_extractor() as extractor:
            if inner:
                extractor.set_light_mode(False)  # which would free each tensor once it has been used
            for entry, array in zip(self._network["inputs"], inputs):
                if extractor.input(entry["name"], self._mat(array).clone()):  # a Mat only borrows its array
                    raise BundleError(f"the model has no input {entry['name']}")
            outputs = []
            for name in inner or self._network["outputs"]:
                status, output = extractor.extract(name)
                if status or output.empty():
                    raise BundleError(f"ncnn could not compute {name}")
                outputs.append(np.array(output))
        return outputs
