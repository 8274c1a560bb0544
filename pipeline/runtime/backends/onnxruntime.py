"""Running the network with ONNX Runtime, on the processor or through an execution provider."""

import collections
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..manifest import BundleError, Manifest
from ..threads import thread_limit
from ..types import Arrays
from .backend import Backend, BackendOptions, without_batch_axis
from .providers import (
    CPU_PROVIDER,
    QNN_PROVIDER,
    TENSORRT_PROVIDER,
    UNSIGNED_INT8,
    available_providers,
    complete_options,
    find_provider,
    qnn_plugin_devices,
)

SESSION_CONFIG = {
    "session.x64quantprecision": "1",  # or int8 overflows on x86 without VNNI
    "session.intra_op.allow_spinning": "0",  # on a busy machine, a spinning thread holds up the one that it waits for
}
HEAVY_OPERATIONS = ("Conv", "Gemm", "MatMul")  # parts of their names, such as QLinearConv's


def import_onnxruntime() -> ModuleType:
    """Import it with its telemetry off: it would report to Microsoft as it starts."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    suffix = ".onnx"
    package = "onnxruntime"
    has_providers = True

    def __init__(self, manifest: Manifest, options: BackendOptions) -> None:
        self._onnxruntime = import_onnxruntime()
        self._manifest = manifest
        self._threads = options.threads or thread_limit()
        available = available_providers(self._onnxruntime)
        asked = dict(find_provider(provider, available) for provider in options.providers or [CPU_PROVIDER])
        self._providers = {name: complete_options(name, given, manifest, options.fp16) for name, given in asked.items()}
        self._accelerators = [name for name in self._providers if name != CPU_PROVIDER]
        # An accelerator counts as fp16, since CUDA's TF32 has only as many digits.
        self.arithmetic = "fp16" if self._accelerators or manifest.network["precision"] == "fp16" else "fp32"
        self._session = self._open_session()
        self._input_names = {entry.name for entry in self._session.get_inputs()}

    def _open_session(self, profile: str = "") -> Any:
        settings = self._onnxruntime.SessionOptions()
        settings.log_severity_level = 3
        settings.intra_op_num_threads = self._threads
        settings.enable_profiling, settings.profile_file_prefix = bool(profile), profile
        for key, value in SESSION_CONFIG.items():
            settings.add_session_config_entry(key, value)
        if TENSORRT_PROVIDER in self._providers:  # that step makes int32 biases, which TensorRT can't dequantise
            settings.add_session_config_entry("optimization.disable_specified_optimizers", "WeightBiasQuantization")
        devices = qnn_plugin_devices(self._onnxruntime) if QNN_PROVIDER in self._providers else []
        if devices and self._accelerators != [QNN_PROVIDER]:
            raise BundleError("QNN's plugin can share the network only with the provider CPU")
        file = self._manifest.file("onnx")
        try:
            if devices:  # a plugin is chosen by its devices, and is passed over in silence if it is only named
                options = {key: str(value) for key, value in self._providers[QNN_PROVIDER].items()}
                settings.add_provider_for_devices(devices, options)
            providers = None if devices else list(self._providers.items())
            session = self._onnxruntime.InferenceSession(self._model(file), settings, providers, enable_fallback=False)
        except Exception as error:  # onnxruntime's errors share no base class
            raise BundleError(f"onnxruntime could not load {file}: {error}") from None
        if failed := [name for name in self._providers if name not in session.get_providers()]:
            raise BundleError(f"{failed[0]} did not start, and the processor would have run in its place")
        session.disable_fallback()
        return session

    def _model(self, file: Path) -> str | bytes:
        """Return the file's path or, for symmetric int8 off TensorRT, its bytes with the activations made unsigned."""
        replacements = self._manifest.options.get(UNSIGNED_INT8)
        if not replacements or TENSORRT_PROVIDER in self._providers:
            return str(file)
        model = file.read_bytes()
        for signed, unsigned in replacements:
            model = model.replace(bytes.fromhex(signed), bytes.fromhex(unsigned))
        return model

    def _feed(self, inputs: Arrays) -> dict[str, np.ndarray]:
        names = (entry["name"] for entry in self._manifest.network["inputs"])
        return {name: array[None] for name, array in zip(names, inputs) if name in self._input_names}

    def run(self, inputs: Arrays, blob_names: Sequence[str] = ()) -> Arrays:
        return without_batch_axis(self._session.run(None, self._feed(inputs)), self._manifest)

    def placement(self, inputs: Arrays) -> tuple[str, bool]:
        """Profile one run, since a session also lists a provider that took no node of the graph."""
        with tempfile.TemporaryDirectory() as folder:
            session = self._open_session(profile=str(Path(folder, "profile")))
            session.run(None, self._feed(inputs))
            events = json.loads(Path(session.end_profiling()).read_bytes())
        nodes = [event["args"] for event in events if event.get("args", {}).get("provider")]
        counts = collections.Counter(node["provider"] for node in nodes)
        summary = ", ".join(f"{name} ({count} nodes)" for name, count in counts.most_common()) or CPU_PROVIDER
        if self._accelerators and not any(counts[name] for name in self._accelerators):
            return f"{summary}; {self._accelerators[0]} took nothing, so the processor ran it all", False
        fallbacks = [node["op_name"] for node in nodes if node["provider"] not in self._providers]
        if heavy := [name for name in fallbacks if any(part in name for part in HEAVY_OPERATIONS)]:
            fallback = f"{len(heavy)} layers fell back to the processor (add the provider CPU to allow it)"
            return f"{summary}; {fallback}", False
        return summary, True
