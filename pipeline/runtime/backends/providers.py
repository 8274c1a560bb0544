"""ONNX Runtime's execution providers: their names, and what each must be told to run a bundle."""

import importlib
import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..manifest import BundleError, Manifest
from ..video.reader import print_warning
from .backend import Provider

PROVIDER_SUFFIX = "ExecutionProvider"
CPU_PROVIDER, TENSORRT_PROVIDER = "CPUExecutionProvider", "TensorrtExecutionProvider"
COREML_PROVIDER, QNN_PROVIDER = "CoreMLExecutionProvider", "QNNExecutionProvider"
PROVIDER_ALIASES = {"directml": "dml"}
QNN_PLUGIN = "onnxruntime_qnn"  # the module of onnxruntime-qnn 2. Version 1 was a whole build of onnxruntime
UNSIGNED_INT8 = "unsigned_int8"  # among the manifest's options, if the file is in symmetric int8

ProviderOptions = Mapping[str, object]


def find_provider(provider: Provider, available: Sequence[str]) -> tuple[str, ProviderOptions]:
    """Return the full name and the options, for a name such as `cuda`, or for a pair of name and options."""
    name, options = (provider, {}) if isinstance(provider, str) else provider
    short = name.replace(" ", "").lower().removesuffix(PROVIDER_SUFFIX.lower())
    for full in available:
        if full.removesuffix(PROVIDER_SUFFIX).lower() == PROVIDER_ALIASES.get(short, short):
            return full, dict(options)
    raise BundleError(f"the onnxruntime that is installed has no provider {name}; it has {', '.join(available)}")


def available_providers(onnxruntime: ModuleType) -> list[str]:
    """Return the providers that are built in, and QNN if its plugin is installed."""
    plugins = [QNN_PROVIDER] if find_spec(QNN_PLUGIN) else []
    return list(dict.fromkeys([*onnxruntime.get_available_providers(), *plugins]))


def qnn_plugin_devices(onnxruntime: ModuleType) -> list[Any]:
    """Register QNN's plugin, which a process may do only once, and return its devices; or none, with no plugin."""
    if not find_spec(QNN_PLUGIN):
        return []

    def devices() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == QNN_PROVIDER]

    try:
        if not devices():
            library = importlib.import_module(QNN_PLUGIN).get_library_path()
            onnxruntime.register_execution_provider_library(QNN_PROVIDER, library)
    except Exception as error:  # onnxruntime's errors share no base class
        raise BundleError(f"onnxruntime could not register the plugin of onnxruntime-qnn: {error}") from None
    if not devices():
        raise BundleError("the plugin of onnxruntime-qnn found no device to run on")
    return devices()


def complete_options(name: str, given: ProviderOptions, manifest: Manifest, fp16: bool | None) -> ProviderOptions:
    """Return the options that a provider needs for this bundle. Those that are given overrule them."""
    defaults: ProviderOptions = {}
    if name == TENSORRT_PROVIDER:
        defaults = _tensorrt_precision(manifest, fp16)
        if not {"trt_engine_cache_enable", "trt_engine_cache_path"} & given.keys():
            defaults = {**defaults, **_tensorrt_cache(manifest)}
        elif "trt_engine_cache_path" in given:
            defaults = {**defaults, "trt_engine_cache_enable": True}
    elif name == COREML_PROVIDER:
        defaults = {"ModelFormat": "MLProgram"}  # its older format takes no fp16
    elif name == QNN_PROVIDER and not {"backend_type", "backend_path"} & given.keys():  # it refuses both at once
        # HTP is the NPU; QNN has a slow backend on the processor too.
        plugin = importlib.import_module(QNN_PLUGIN) if find_spec(QNN_PLUGIN) else None
        defaults = {"backend_path": plugin.get_qnn_htp_path()} if plugin else {"backend_type": "htp"}
    return {**defaults, **given}


def _tensorrt_precision(manifest: Manifest, fp16: bool | None) -> ProviderOptions:
    precision = manifest.network["precision"]
    if precision == "int8" and UNSIGNED_INT8 not in manifest.options:
        raise BundleError(
            "TensorRT takes only symmetric int8, and this bundle's has zero points. "
            "Deploy the model again, with --target onnxruntime"
        )
    return {"trt_fp16_enable": precision == "fp16" if fp16 is None else fp16, "trt_int8_enable": precision == "int8"}


def _tensorrt_cache(manifest: Manifest) -> ProviderOptions:
    """Give each model a folder of its own, since an engine's name doesn't change with the weights."""
    root = Path(os.path.expanduser(os.environ.get("EDGEPIPE_CACHE") or "~/.cache/edgepipe"))
    folder = root / "tensorrt" / manifest.files["onnx"]["sha256"]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        is_writable = os.access(folder, os.W_OK)
    except OSError:
        is_writable = False
    if not is_writable:
        print_warning(f"{root} can't be written, so TensorRT builds its engine at each start; set EDGEPIPE_CACHE")
        return {}
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
