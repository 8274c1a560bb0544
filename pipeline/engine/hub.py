"""A transformers detector as a checkpoint, which every mode then takes as it takes one of our own."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from pipeline.networks.hub_files import read_hub_detector
from pipeline.results.checkpoint import FORMAT_VERSION, Checkpoint, hub_model_name
from pipeline.run.run import Run


def open_weights(run: Run, file: str | Path) -> Checkpoint:
    """Open what --weights names: a file, or a detector of transformers."""
    name = hub_model_name(file)
    return _from_hub(run, name) if name else Checkpoint.load(file)


def _from_hub(run: Run, name: str) -> Checkpoint:
    files = read_hub_detector(name)
    classes = files.classes
    if run.mode != "predict":  # which renames the answers instead
        classes = _rename_classes(classes, run.written.cfg.PIPELINE.DATA.CLASS_MAP)
    given = run.written.given
    preprocessing = {key: value for key, value in files.preprocessing.items() if f"PIPELINE.DATA.{key}" not in given}
    config = {
        "PIPELINE": {
            "MODEL": {"TASK": "detection", "SCRIPT": "hub", "NAME": "HubDetector"},
            "DATA": {**preprocessing, "CLASSES": classes},
        },
        "MODEL": {
            "OUTPUT": "exclusive_queries" if files.is_exclusive else "queries",
            "ARCHITECTURE": files.architecture,
            "HEAD_CLASSES": classes,
        },
    }
    state = {"format_version": FORMAT_VERSION, "config": config, "labels": classes, "model": files.weights}
    state |= {"models": {}, "task": {}, "step": 0, "input_shape": [], "origin": f"the transformers detector {name}"}
    return Checkpoint(Path(name), state)


def _rename_classes(classes: list[str], class_map: Mapping[str, str | None]) -> list[str]:
    """Apply the class map to the model's names as to the data's, wherever that merges no two of them."""
    renames = [(old, class_map.get(old) or old) for old in classes]
    uses = Counter(classes + [new for old, new in renames if new != old])
    return [new if uses[new] == 1 else old for old, new in renames]
