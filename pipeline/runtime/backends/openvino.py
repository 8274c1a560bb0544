"""Running the network with OpenVINO."""

import sys
from collections.abc import Sequence
from types import ModuleType

from ..manifest import BundleError, Manifest
from ..threads import thread_limit
from ..types import Arrays
from .backend import Backend, BackendOptions, without_batch_axis

PRECISION_HINT = "INFERENCE_PRECISION_HINT"


def import_openvino() -> ModuleType:
    """Import it with its telemetry's package hidden: it would report to Intel otherwise."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _compile_config(device: str, manifest: Manifest, options: BackendOptions) -> dict[str, object]:
    """Return the properties to compile with. Left alone, a GPU and some processors compute in fp16 or bf16."""
    config = dict(manifest.options) if device == "CPU" else {}
    if device == "CPU" and (threads := options.threads or thread_limit()):
        config["INFERENCE_NUM_THREADS"] = threads
    if "NPU" in device:  # which refuses the hint f32
        if options.fp16 is False:
            raise BundleError("an NPU computes only in fp16; for fp16=False, choose the provider GPU or CPU")
    elif options.fp16 is not None:
        config[PRECISION_HINT] = "f16" if options.fp16 else "f32"
    elif device.startswith("GPU") and manifest.network["precision"] == "fp32":
        config[PRECISION_HINT] = "f32"  # as it was proven
    return config


class OpenVinoBackend(Backend):
    name = "openvino"
    suffix = ".xml"
    package = "openvino"
    has_providers = True  # its devices: CPU, GPU or NPU

    def __init__(self, manifest: Manifest, options: BackendOptions) -> None:
        core = import_openvino().Core()
        if len(options.providers) > 1:
            raise BundleError("OpenVINO takes one device as its provider, such as CPU, GPU or NPU")
        self._manifest = manifest
        self._device = str((options.providers or ["CPU"])[0]).upper()
        config = _compile_config(self._device, manifest, options)
        self.arithmetic = "fp32" if config.get(PRECISION_HINT) == "f32" else "fp16"
        graph, weights = manifest.file("xml"), manifest.file("bin")
        try:
            self._compiled = core.compile_model(core.read_model(graph, weights), self._device, config)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            devices = ", ".join(core.available_devices)
            raise BundleError(f"OpenVINO can't run {graph} on {self._device} (it has {devices}): {cause}") from None
        self._request = self._compiled.create_infer_request()
        self._input_names = {name for port in self._compiled.inputs for name in port.get_names()}

    def run(self, inputs: Arrays, blob_names: Sequence[str] = ()) -> Arrays:
        names = (entry["name"] for entry in self._manifest.network["inputs"])
        feed = {name: array[None] for name, array in zip(names, inputs) if name in self._input_names}
        outputs = self._request.infer(feed, share_inputs=True, share_outputs=True)
        return without_batch_axis(outputs.to_tuple(), self._manifest)

    def placement(self, inputs: Arrays) -> tuple[str, bool]:
        devices = self._compiled.get_property("EXECUTION_DEVICES")
        summary = devices if isinstance(devices, str) else ", ".join(devices)
        return summary, "CPU" in self._device or "CPU" not in summary  # AUTO falls back by itself
