"""Models in transformers' form. Only JSON and safetensors files are fetched or read, and none of their code is run."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from pipeline.errors import UsageError
from pipeline.log import log, suppress_output

if TYPE_CHECKING:
    from transformers import PreTrainedModel

FETCHED_FILES = ["*.json", "*.safetensors"]
# A config could otherwise name code on the hub: as its class, as a kernel, or as its attention.
NO_REMOTE_CODE = {"trust_remote_code": False, "attn_implementation": "eager"}


def import_transformers() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import transformers
    except ImportError:
        raise UsageError("a model from transformers needs that library: pip install 'edgepipe[hub]'") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def find_model_folder(name: str) -> Path:
    """Return the folder of a model's files. `name` is that folder, or OWNER/NAME, which is fetched from the hub."""
    import_transformers()
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _download(name)
    if not (folder / "config.json").is_file():
        raise UsageError(f"{name} has no config.json, so it is not a model of transformers")
    if not any(folder.glob("*.safetensors")):
        raise UsageError(f"{name} has no weights as safetensors; other formats can hold code, and are never loaded")
    return folder


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    log.info(f"Looking for {name} on the Hugging Face hub, and in its cache")
    try:
        return Path(snapshot_download(name, allow_patterns=FETCHED_FILES))
    except Exception as error:  # the hub's errors, its HTTP client's and the disk's share no base class
        cause = str(error).strip().partition("\n")[0][:200]
        raise UsageError(
            f"{name} is no folder, and could not be fetched from the Hugging Face hub ({cause}). Check the name. "
            f"With no network here, run `hf download {name} --local-dir FOLDER` elsewhere, and give that folder"
        ) from None


@contextmanager
def explain_load_errors(name: str, role: str) -> Iterator[None]:
    """Turn the library's many errors into one plain message."""
    try:
        with suppress_output():
            yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise UsageError(f"transformers can't load {name} as {role}, with its own code alone: {cause}") from None


def load_network(auto_class: Any, folder: Path) -> "PreTrainedModel":
    """Load a model in fp32. A file that lacks some weights is refused, since the library would draw them at random."""
    options = {"use_safetensors": True, "use_kernels": False, "local_files_only": True, "dtype": torch.float32}
    network, report = auto_class.from_pretrained(str(folder), output_loading_info=True, **options, **NO_REMOTE_CODE)
    if missing := sorted(name for name in report["missing_keys"] if not name.endswith("num_batches_tracked")):
        raise ValueError(f"its file lacks {len(missing)} of the weights, such as {missing[0]}")
    return network.eval()


def build_detector(architecture: str, num_classes: int) -> "PreTrainedModel":
    """Return a detector with random weights, from its config as JSON."""
    transformers = import_transformers()
    with explain_load_errors("MODEL.ARCHITECTURE", "a detector"):
        settings = json.loads(architecture)
        config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings | {"num_labels": num_classes})
        return transformers.AutoModelForObjectDetection.from_config(config, dtype=torch.float32, **NO_REMOTE_CODE)


def find_class_tensors(architecture: str, num_classes: int) -> list[str]:
    """Return the names of the weights that have a row for each class, found by trying one class more."""
    with torch.device("meta"):
        state = build_detector(architecture, num_classes).state_dict()
        larger = build_detector(architecture, num_classes + 1).state_dict()
    return [name for name, tensor in state.items() if tensor.shape[:1] != larger[name].shape[:1]]
