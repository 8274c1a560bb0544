"""Running the network with OpenVINO."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..manifest import BundleError, Manifest
from .backend import Backend, Request, without_batch_axis


def import_openvino() -> Any:
    """Merely importing it reports to Intel, unless its telemetry's package seems to be missing."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


class OpenVinoBackend(Backend):
    name = "openvino"
    suffix = ".xml"
    package = "openvino"
    has_providers = True  # its devices: CPU, GPU or NPU

    def __init__(self, manifest: Manifest, request: Request) -> None:
        core = import_openvino().Core()
        if len(request.providers) > 1:
            raise BundleError("OpenVINO takes one device as its provider, such as CPU, GPU or NPU")
        self._manifest, self._device = manifest, str((request.providers or ["CPU"])[0]).upper()
        is_processor = self._device == "CPU"
        # Left alone, it computes in bf16 or fp16 on some processors, which is not what was proven.
        config: dict[str, Any] = dict(manifest.options) if is_processor else {}
        if request.threads and is_processor:
            config["INFERENCE_NUM_THREADS"] = request.threads
        if request.fp16:
            config["INFERENCE_PRECISION_HINT"] = "f16"
        self.arithmetic = "fp32" if is_processor and not request.fp16 else "fp16"
        graph, weights = manifest.file("xml"), manifest.file("bin")
        try:
            self.net = core.compile_model(core.read_model(graph, weights), self._device, config)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            devices = ", ".join(core.available_devices)
            raise BundleError(f"OpenVINO can't run {graph} on {self._device} (it has {devices}): {cause}") from None
        self._request = self.net.create_infer_request()
        self._taken = {name for port in self.net.inputs for name in port.get_names()}

    def run(self, inputs: Sequence[np.ndarray], inner: Sequence[str] = ()) -> list[np.ndarray]:
        names = (entry["name"] for entry in self._manifest.network["inputs"])
        feed = {name: array[None] for name, array in zip(names, inputs) if name in self._taken}
        outputs = self._request.infer(feed, share_inputs=True, share_outputs=True)
        return without_batch_axis(outputs.to_tuple(), self._manifest)

    def placement(self, inputs: Sequence[np.ndarray]) -> tuple[str, bool]:
        devices = self.net.get_property("EXECUTION_DEVICES")
        words = devices if isinstance(devices, str) else ", ".join(devices)
        return words, "CPU" in self._device or "CPU" not in words  # AUTO falls back by itself
