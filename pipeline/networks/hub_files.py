"""What the files of a transformers detector say: its architecture, classes, preprocessing and weights."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.errors import UsageError
from pipeline.networks.hub import class_tensors, folder_of, load_network, reading, transformers

SETTINGS_FILES = ("preprocessor_config.json", "processor_config.json")
NOT_ARCHITECTURE = ("_name_or_path", "architectures", "auto_map", "id2label", "label2id")


class HubFiles(NamedTuple):
    architecture: str  # as JSON
    classes: list[str]
    is_exclusive: bool  # whether a softmax picks each query's one class
    preprocessing: dict[str, Any]  # as keys of PIPELINE.DATA
    weights: dict[str, Any]


def read_detector(name: str) -> HubFiles:
    folder = folder_of(name)
    with reading(name, "a detector"):
        network = load_network(transformers().AutoModelForObjectDetection, folder)
        config = network.config
        classes = _distinct([str(config.id2label[number]) for number in range(config.num_labels)])
        settings = json.loads(config.to_json_string(use_diff=False))
        architecture = json.dumps({key: value for key, value in settings.items() if key not in NOT_ARCHITECTURE})
        weights = network.state_dict()
        rows = {len(weights[key]) for key in class_tensors(architecture, len(classes))}
        preprocessing = _preprocessing(name, folder)
    if not rows:
        raise UsageError(f"{name} is a {config.model_type} model, which gives no queries with a class and a box each")
    is_exclusive = rows == {len(classes) + 1}  # the further row is for "no object"
    return HubFiles(architecture, classes, is_exclusive, preprocessing, {f"net.{key}": weights[key] for key in weights})


def _distinct(names: Sequence[str]) -> list[str]:
    """Many models have N/A for each number that COCO skips."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return distinct


def _preprocessing(name: str, folder: Path) -> dict[str, Any]:
    """A bundle has one input size. Where the model's follows each photo, it is the square of the shorter side."""
    if not any((folder / file).is_file() for file in SETTINGS_FILES):
        raise UsageError(f"{name} has no {SETTINGS_FILES[0]}; save the model's image processor into the same folder")
    own = transformers().AutoImageProcessor.from_pretrained(str(folder), trust_remote_code=False, local_files_only=True)
    size = {key: value for key, value in dict(own.size).items() if value}
    side = size.get("shortest_edge") or size.get("longest_edge")
    height, width = (size.get(axis) or size.get(f"max_{axis}") or side for axis in ("height", "width"))
    mean, deviation = (own.image_mean, own.image_std) if own.do_normalize else ([0.0] * 3, [1.0] * 3)
    brightest = 255 * own.rescale_factor if own.do_rescale else 255
    return {
        "INPUT_SIZE": [height, width],
        "RESIZE": "letterbox" if "max_height" in size else "stretch",
        "MEAN": [value / brightest for value in mean],
        "STD": [value / brightest for value in deviation],
    }
