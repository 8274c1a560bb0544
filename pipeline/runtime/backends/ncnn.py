"""Running the network with ncnn."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ..manifest import BundleError, Manifest
from ..types import Arrays
from .backend import Backend, BackendOptions

FP16_OPTIONS = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic")


class NcnnBackend(Backend):
    name = "ncnn"
    suffix = ".param"
    package = "ncnn"
    self_test_runs: ClassVar = {"fp16 off": False, "fp16 on ": True}

    def __init__(self, manifest: Manifest, options: BackendOptions) -> None:
        import ncnn

        self._network = manifest.network
        self._mat = ncnn.Mat
        param, weights = manifest.file("param"), manifest.file("bin")
        settings = manifest.options | ({} if options.fp16 is None else dict.fromkeys(FP16_OPTIONS, options.fp16))
        self.arithmetic = "fp16" if settings.get("use_fp16_arithmetic") else "fp32"
        self._net = ncnn.Net()
        for name, value in settings.items():
            setattr(self._net.opt, name, value)  # ncnn reads its options while loading
        if options.threads:
            self._net.opt.num_threads = options.threads
        if self._net.load_param(str(param)) or self._net.load_model(str(weights)):
            raise BundleError(f"ncnn could not load {param}")

    def run(self, inputs: Arrays, blob_names: Sequence[str] = ()) -> Arrays:
        with self._net.create_extractor() as extractor:
            if blob_names:
                extractor.set_light_mode(False)  # which would free each tensor once it has been used
            for entry, array in zip(self._network["inputs"], inputs):
                if extractor.input(entry["name"], self._mat(array).clone()):  # a Mat only borrows its array
                    raise BundleError(f"the model has no input {entry['name']}")
            outputs = []
            for name in blob_names or self._network["outputs"]:
                status, output = extractor.extract(name)
                if status or output.empty():
                    raise BundleError(f"ncnn could not compute {name}")
                outputs.append(np.array(output))
        return outputs
