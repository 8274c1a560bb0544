"""Running the network with ncnn."""

import os
from collections.abc import Sequence
from types import ModuleType
from typing import ClassVar

import numpy as np

from ..manifest import BundleError, Manifest
from ..threads import thread_limit
from ..types import Arrays
from .backend import Backend, BackendOptions


def arithmetic_options(fp16: bool) -> dict[str, bool]:
    """Return the fields of ncnn's Option that switch fp16 on or off."""
    options = dict.fromkeys(("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic"), fp16)
    return options | {"use_winograd63_convolution": not fp16}  # in fp16, its large tiles multiply the rounding error


def import_ncnn() -> ModuleType:
    """Import it with threads that sleep while they wait: on a busy machine, spinning holds up those at work."""
    is_set = "OMP_WAIT_POLICY" in os.environ
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # its own copy of OpenMP reads this once, as it is loaded
    try:
        import ncnn
    finally:
        if not is_set:
            del os.environ["OMP_WAIT_POLICY"]
    return ncnn


class NcnnBackend(Backend):
    name = "ncnn"
    suffix = ".param"
    package = "ncnn"
    self_test_runs: ClassVar = {"fp16 off": False, "fp16 on ": True}

    def __init__(self, manifest: Manifest, options: BackendOptions) -> None:
        ncnn = import_ncnn()
        self._network = manifest.network
        self._mat = ncnn.Mat
        param, weights = manifest.file("param"), manifest.file("bin")
        settings = manifest.options | ({} if options.fp16 is None else arithmetic_options(options.fp16))
        self.arithmetic = "fp16" if settings.get("use_fp16_arithmetic") else "fp32"
        self._net = ncnn.Net()
        for name, value in settings.items():
            setattr(self._net.opt, name, value)  # ncnn reads its options while loading
        self._net.opt.num_threads = options.threads or thread_limit() or self._net.opt.num_threads
        self._net.opt.openmp_blocktime = 0  # the milliseconds of spinning, where it is built with Clang's OpenMP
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
