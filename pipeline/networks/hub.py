"""Models from the Hugging Face hub. Only JSON, safetensors and ONNX files are read, and none of their code is run."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from pipeline.errors import UsageError
from pipeline.log import log, suppress_output
from pipeline.results.checkpoint import YOLOX_FILE, hub_model_name

if TYPE_CHECKING:
    from transformers import PreTrainedModel

YOLOX_URL = f"https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/{YOLOX_FILE}"
FETCHED_FILES = ["*.json", "*.safetensors"]
# A config could otherwise name code on the hub: as its class, as a kernel, or as its attention.
NO_REMOTE_CODE = {"trust_remote_code": False, "attn_implementation": "eager"}
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
NOT_ARCHITECTURE = ("_name_or_path", "architectures", "auto_map", "id2label", "label2id")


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


def find_onnx_file(name: str | Path) -> Path:
    """Return the path of an ONNX file, which for hf://OWNER/NAME/FILE.onnx is fetched from the hub."""
    if not (on_hub := hub_model_name(name)):
        path = Path(name).expanduser()
        if path.name == YOLOX_FILE and not path.exists():  # which the next steps name
            raise UsageError(f"there is no {path}; download it from its publisher (Apache-2.0), at {YOLOX_URL}")
        return path
    from huggingface_hub import hf_hub_download

    *repository, file = on_hub.split("/", 2)
    if len(repository) < 2:
        raise UsageError(f"a file on the hub is named as hf://OWNER/NAME/FILE.onnx, not hf://{on_hub}")
    with _explaining_download(on_hub, f"hf download {'/'.join(repository)} {file} --local-dir FOLDER", "file"):
        return Path(hf_hub_download("/".join(repository), file))


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    with _explaining_download(name, f"hf download {name} --local-dir FOLDER", "folder"):
        return Path(snapshot_download(name, allow_patterns=FETCHED_FILES))


@contextmanager
def _explaining_download(name: str, command: str, noun: str) -> Iterator[None]:
    log.info(f"Looking for {name} on the Hugging Face hub, and in its cache")
    try:
        yield
    except Exception as error:  # the hub's errors, its HTTP client's and the disk's share no base class
        cause = str(error).strip().partition("\n")[0][:200]
        raise UsageError(
            f"{name} is no {noun}, and could not be fetched from the Hugging Face hub ({cause}). Check the name. "
            f"With no network here, run `{command}` elsewhere, and give that {noun}"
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


def find_backbones(architecture: str) -> list[str]:
    """Return the names of the outermost modules that are of the library's class for a backbone, or are called one."""
    with torch.device("meta"):
        modules = build_detector(architecture, 1).named_modules()
    backbone_class = import_transformers().BackboneMixin  # DETR takes a backbone of timm's out of that class
    names = [name for name, module in modules if isinstance(module, backbone_class) or name.endswith(".backbone")]
    return [name for name in names if not any(name.startswith(f"{other}.") for other in names)]


class HubFiles(NamedTuple):
    architecture: str  # as JSON
    classes: list[str]
    is_exclusive: bool  # whether a softmax picks each query's one class
    preprocessing: dict[str, object]  # as keys of PIPELINE.DATA
    weights: dict[str, Tensor]


def read_hub_detector(name: str) -> HubFiles:
    """Return what the files of a transformers detector say, by its folder or its name on the hub."""
    folder = find_model_folder(name)
    with explain_load_errors(name, "a detector"):
        network = load_network(import_transformers().AutoModelForObjectDetection, folder)
        config = network.config
        classes = _number_repeats([str(config.id2label[number]) for number in range(config.num_labels)])
        settings = json.loads(config.to_json_string(use_diff=False))
        architecture = json.dumps({key: value for key, value in settings.items() if key not in NOT_ARCHITECTURE})
        weights = network.state_dict()
        row_counts = {len(weights[key]) for key in find_class_tensors(architecture, len(classes))}
        preprocessing = _read_preprocessing(name, folder)
    if not row_counts:
        raise UsageError(f"{name} is a {config.model_type} model, which gives no queries with a class and a box each")
    is_exclusive = row_counts == {len(classes) + 1}  # the extra row is for "no object"
    return HubFiles(architecture, classes, is_exclusive, preprocessing, {f"net.{key}": weights[key] for key in weights})


def _number_repeats(names: Sequence[str]) -> list[str]:
    """Return the names with repeats numbered, since many models have N/A for each id that COCO skips."""
    counts, distinct = Counter[str](), []
    for name in names:
        counts[name] += 1
        distinct.append(name if counts[name] == 1 else f"{name} #{counts[name]}")
    return distinct


def _read_preprocessing(name: str, folder: Path) -> dict[str, object]:
    """Return the processor's settings. A size that follows each photo becomes the square of its shorter side."""
    if not any((folder / file).is_file() for file in PROCESSOR_FILES):
        raise UsageError(f"{name} has no {PROCESSOR_FILES[0]}; save the model's image processor into the same folder")
    auto_class = import_transformers().AutoImageProcessor
    processor = auto_class.from_pretrained(str(folder), trust_remote_code=False, local_files_only=True)
    size = {key: value for key, value in dict(processor.size).items() if value}
    side = size.get("shortest_edge") or size.get("longest_edge")
    height, width = (size.get(axis) or size.get(f"max_{axis}") or side for axis in ("height", "width"))
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0.0] * 3, [1.0] * 3)
    max_value = 255 * processor.rescale_factor if processor.do_rescale else 255
    return {
        "INPUT_SIZE": [height, width],
        "RESIZE": "letterbox" if "max_height" in size else "stretch",
        "MEAN": [value / max_value for value in mean],
        "STD": [value / max_value for value in std],
    }
