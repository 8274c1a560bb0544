"""A transformers detector as a checkpoint, which every mode then takes as it takes one of our own."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.networks.hub_files import read_detector
from pipeline.results.checkpoint import FORMAT_VERSION, Checkpoint, hub_name
from pipeline.run.run import Run


def open_weights(run: Run, file: str | Path) -> Checkpoint:
    name = hub_name(file)
    return _from_hub(run, name) if name else Checkpoint.load(file)


def _from_hub(run: Run, name: str) -> Checkpoint:
    files = read_detector(name)
    class_map = run.written.cfg.PIPELINE.DATA.CLASS_MAP
    classes = files.classes if run.mode == "predict" else _renamed(files.classes, class_map)  # predict renames answers
    unset = {
        key: value for key, value in files.preprocessing.items() if f"PIPELINE.DATA.{key}" not in run.written.given
    }
    config = {
        "PIPELINE": {
            "MODEL": {"TASK": "detection", "SCRIPT": "hub", "NAME": "HubDetector"},
            "DATA": {**unset, "CLASSES": classes},
        },
        "MODEL": {
            "OUTPUT": "exclusive_queries" if files.is_exclusive else "queries",
            "ARCHITECTURE": files.architecture,
            "HEAD_CLASSES": classes,
        },
    }
    untrained: dict[str, Any] = {"models": {}, "task": {}, "step": 0, "input_shape": []}
    state = {"format_version": FORMAT_VERSION, "config": config, "labels": classes, "model": files.weights}
    return Checkpoint(Path(name), state | untrained | {"origin": f"the transformers detector {name}"})


def _renamed(classes: list[str], class_map: Mapping[str, str | None]) -> list[str]:
    """The map applies to the model's names as to the data's, wherever that merges no two of them."""
    wanted = [class_map.get(name) or name for name in classes]
    uses = Counter([*classes, *(new for new, old in zip(wanted, classes, strict=True) if new != old)])
    return [new if uses[new] == 1 else old for new, old in zip(wanted, classes, strict=True)]
