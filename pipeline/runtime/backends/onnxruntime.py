"""Running the network with ONNX Runtime, on the processor or through an execution provider."""

from __future__ import annotations

import collections
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..manifest import BundleError, Manifest
from .backend import Backend, Request, without_batch_axis

PROVIDER_ENDING = "ExecutionProvider"
PROCESSOR = "CPUExecutionProvider"
PROVIDER_ALIASES = {"directml": "dml"}
PROVIDER_OPTIONS = {"QNNExecutionProvider": {"backend_type": "htp"}}  # the NPU; QNN has a slow backend on the CPU too
HEAVY_OPERATIONS = ("Conv", "Gemm", "MatMul")  # parts of their names, such as QLinearConv's


def import_onnxruntime() -> Any:
    """It reports to Microsoft as it starts, unless this variable is set."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def find_provider(wanted: Any, available: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The full name and the options, for a name such as `cuda`, or for a pair of name and options."""
    name, options = (wanted, {}) if isinstance(wanted, str) else wanted
    short = name.replace(" ", "").lower().removesuffix(PROVIDER_ENDING.lower())
    for full in available:
        if full.removesuffix(PROVIDER_ENDING).lower() == PROVIDER_ALIASES.get(short, short):
            return full, dict(options) or PROVIDER_OPTIONS.get(full, {})
    raise BundleError(f"the onnxruntime that is installed has no provider {name}; it has {', '.join(available)}")


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    suffix = ".onnx"
    package = "onnxruntime"
    has_providers = True

    def __init__(self, manifest: Manifest, request: Request) -> None:
        onnxruntime = import_onnxruntime()
        self._runtime, self._manifest, self._threads = onnxruntime, manifest, request.threads
        available = onnxruntime.get_available_providers()
        self._providers = dict(find_provider(wanted, available) for wanted in request.providers or [PROCESSOR])
        self._accelerators = [name for name in self._providers if name != PROCESSOR]
        is_narrow = self._accelerators or manifest.network["precision"] == "fp16"  # CUDA's TF32 has fp16's digits
        self.arithmetic = "fp16" if is_narrow else "fp32"
        self.net = self._session()
        self._taken = {entry.name for entry in self.net.get_inputs()}

    def _session(self, profile: str = "") -> Any:
        options = self._runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, self._threads
        options.enable_profiling, options.profile_file_prefix = bool(profile), profile
        options.add_session_config_entry("session.x64quantprecision", "1")  # or int8 overflows on x86 without VNNI
        file = self._manifest.file("onnx")
        try:
            session = self._runtime.InferenceSession(str(file), options, list(self._providers.items()))
        except Exception as error:  # onnxruntime's errors share no base class
            raise BundleError(f"onnxruntime could not load {file}: {error}") from None
        if failed := [name for name in self._providers if name not in session.get_providers()]:
            raise BundleError(f"{failed[0]} did not start, and the processor would have run in its place")
        session.disable_fallback()
        return session

    def _feed(self, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        names = (entry["name"] for entry in self._manifest.network["inputs"])
        return {name: array[None] for name, array in zip(names, inputs) if name in self._taken}

    def run(self, inputs: Sequence[np.ndarray], inner: Sequence[str] = ()) -> list[np.ndarray]:
        return without_batch_axis(self.net.run(None, self._feed(inputs)), self._manifest)

    def placement(self, inputs: Sequence[np.ndarray]) -> tuple[str, bool]:
        """A session lists a provider that took no node of the graph too, so only a profile shows what ran."""
        with tempfile.TemporaryDirectory() as folder:
            session = self._session(profile=str(Path(folder, "profile")))
            session.run(None, self._feed(inputs))
            events = json.loads(Path(session.end_profiling()).read_bytes())
        nodes = [event["args"] for event in events if event.get("args", {}).get("provider")]
        counts = collections.Counter(node["provider"] for node in nodes)
        words = ", ".join(f"{name} ({count} nodes)" for name, count in counts.most_common()) or PROCESSOR
        if self._accelerators and not any(counts[name] for name in self._accelerators):
            return f"{words}; {self._accelerators[0]} took nothing, so the processor ran it all", False
        left = [node["op_name"] for node in nodes if node["provider"] not in self._providers]
        if heavy := [name for name in left if any(part in name for part in HEAVY_OPERATIONS)]:
            return f"{words}; {len(heavy)} layers fell back to the processor (add the provider CPU to allow it)", False
        return words, True
