"""Models in transformers' form. Only JSON and safetensors files are fetched or read, and none of their code is run."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from pipeline.errors import UsageError
from pipeline.log import log, quiet

FETCHED = ["*.json", "*.safetensors"]
# A config could otherwise name code on the hub: as its class, as a kernel, or as its attention.
SAFELY = {"trust_remote_code": False, "attn_implementation": "eager"}


def transformers() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import transformers
    except ImportError:
        raise UsageError("a model from transformers needs that library: pip install 'edgepipe[hub]'") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def folder_of(name: str) -> Path:
    """Where a model's files are. `name` is a folder, or OWNER/NAME on the hub, which is fetched into its cache."""
    transformers()
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _fetched(name)
    if not (folder / "config.json").is_file():
        raise UsageError(f"{name} has no config.json, so it is not a model of transformers")
    if not any(folder.glob("*.safetensors")):
        raise UsageError(f"{name} has no weights as safetensors; other formats can hold code, and are never loaded")
    return folder


def _fetched(name: str) -> Path:
    from huggingface_hub import snapshot_download

    log.info(f"Looking for {name} on the Hugging Face hub, and in its cache")
    try:
        return Path(snapshot_download(name, allow_patterns=FETCHED))
    except Exception as error:  # the hub's errors, its HTTP client's and the disk's share no base class
        cause = str(error).strip().partition("\n")[0][:200]
        raise UsageError(
            f"{name} is no folder, and could not be fetched from the Hugging Face hub ({cause}). Check the name. "
            f"With no network here, run `hf download {name} --local-dir FOLDER` elsewhere, and give that folder"
        ) from None


@contextmanager
def reading(name: str, what: str) -> Iterator[None]:
    """Turns the library's many errors into one plain message."""
    try:
        with quiet():
            yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise UsageError(f"transformers can't load {name} as {what}, with its own code alone: {cause}") from None


def load_network(auto_class: Any, folder: Path) -> Any:
    """In fp32. A file that lacks some of the weights is refused, since the library would draw those at random."""
    import torch

    options = {"use_safetensors": True, "use_kernels": False, "local_files_only": True, "dtype": torch.float32}
    network, report = auto_class.from_pretrained(str(folder), output_loading_info=True, **options, **SAFELY)
    if missing := sorted(name for name in report["missing_keys"] if not name.endswith("num_batches_tracked")):
        raise ValueError(f"its file lacks {len(missing)} of the weights, such as {missing[0]}")
    return network.eval()


def network_for(architecture: str, count: int) -> Any:
    """With random weights, and that many classes."""
    library = transformers()
    with reading("MODEL.ARCHITECTURE", "a detector"):
        settings = json.loads(architecture)
        config = library.CONFIG_MAPPING[settings["model_type"]].from_dict(settings | {"num_labels": count})
        return library.AutoModelForObjectDetection.from_config(config, dtype=torch.float32, **SAFELY)


def class_tensors(architecture: str, count: int) -> list[str]:
    """The weights that have a row for each class. Their names vary, so this tries one class more."""
    with torch.device("meta"):
        own, larger = (network_for(architecture, number).state_dict() for number in (count, count + 1))
    return [name for name, tensor in own.items() if tensor.shape[:1] != larger[name].shape[:1]]
