"""What the files of a transformers detector say: its architecture, classes, preprocessing and weights."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from pipeline.errors import UsageError
from pipeline.networks import hub

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
NOT_ARCHITECTURE = ("_name_or_path", "architectures", "auto_map", "id2label", "label2id")


class HubFiles(NamedTuple):
    architecture: str  # as JSON
    classes: list[str]
    is_exclusive: bool  # whether a softmax picks each query's one class
    preprocessing: dict[str, object]  # as keys of PIPELINE.DATA
    weights: dict[str, Tensor]


def read_hub_detector(name: str) -> HubFiles:
    folder = hub.find_model_folder(name)
    with hub.explain_load_errors(name, "a detector"):
        network = hub.load_network(hub.import_transformers().AutoModelForObjectDetection, folder)
        config = network.config
        classes = _number_repeats([str(config.id2label[number]) for number in range(config.num_labels)])
        settings = json.loads(config.to_json_string(use_diff=False))
        architecture = json.dumps({key: value for key, value in settings.items() if key not in NOT_ARCHITECTURE})
        weights = network.state_dict()
        row_counts = {len(weights[key]) for key in hub.find_class_tensors(architecture, len(classes))}
        preprocessing = _read_preprocessing(name, folder)
    if not row_counts:
        raise UsageError(f"{name} is a {config.model_type} model, which gives no queries with a class and a box each")
    is_exclusive = row_counts == {len(classes) + 1}  # the further row is for "no object"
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
    auto_class = hub.import_transformers().AutoImageProcessor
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
