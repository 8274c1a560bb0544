"""The weights that ship in the package, and the recipes that fine-tune them.

recipes/pretrain/ makes the weights, and docs/model_card.md describes them. A shipped config's own settings are for
training from scratch, so a recipe takes the PIPELINE section and the keys that the user set, and returns other values
for keys under PIPELINE.
"""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from textwrap import shorten

import torch
from easydict import EasyDict
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from pipeline.errors import UsageError
from pipeline.log import COLUMNS, log, log_briefly
from pipeline.scripts import BUILT_IN

PACKAGED_WEIGHTS = BUILT_IN / "model/detection/small.safetensors"
NEW_CLASS_BIAS = 2.0  # a class of the user's is far more common in their photos than COCO's average class in its own
NEW_CLASS_STD = 0.1  # or classes that look alike would all start as one
MUON = {"TRAIN.OPTIMIZER": "muon", "TRAIN.LEARNING_RATE": 0.004, "TRAIN.WEIGHT_DECAY": 0.05}
MAX_MOSAIC = 0.3  # pretrained features need less of it, and it slows their fitting
LONG_EMA = {"TRAIN.LEARNING_RATE": 0.002, "TRAIN.MIN_LR": 0.0015, "TRAIN.EMA_RAMP": 2}
# LONG_EMA was tuned with these as they are, so it is left out if the user sets any.
TUNED_WITH = ("OPTIMIZER", "LEARNING_RATE", "LR_REFERENCE_BATCH", "LR_SCHEDULE", "EMA", "EMA_DECAY", "MIN_LR",
              "EMA_RAMP")  # fmt: skip


def load_matching_layers(model: nn.Module, path: Path, classes: Sequence[str], strict: bool) -> None:
    """Load every layer that the model has in common with the pretrained detector.

    A layer of another shape is refused if `strict`. Otherwise a subclass has changed it, and it starts anew.
    """
    weights, old_classes = read_weights(path)
    state = model.state_dict()
    for key in weights:
        if key in state and ".out." in key:
            box_rows, old_rows = weights[key].float().split([4, len(old_classes)])
            rows = keep_known_classes(common_class_rows(old_rows, len(classes)), classes, old_rows, old_classes)
            weights[key] = torch.cat([box_rows, rows])
    if mismatched := [key for key in state if key in weights and state[key].shape != weights[key].shape]:
        if strict:
            raise UsageError(f"{path} is of a detector of another size: {mismatched[0]} doesn't fit")
        log.warning(f"{len(mismatched)} pretrained tensors don't fit {type(model).__name__}, such as {mismatched[0]}")
    model.load_state_dict({key: value for key, value in weights.items() if key not in mismatched}, strict=False)
    if hasattr(model, "heads"):
        log_known_classes(classes, old_classes)


def packaged_classes() -> list[str]:
    """Return COCO's 80 classes, in the order that public detectors have them in."""
    return read_weights(PACKAGED_WEIGHTS)[1]


def log_known_classes(classes: Sequence[str], old_classes: Sequence[str]) -> None:
    if kept := [classes[class_id] for class_id in _old_rows_by_class(classes, old_classes)]:
        sentence = f"These classes start from what the pretrained detector knows of them: {', '.join(kept)}"
        log_briefly(sentence, shorten(sentence, 2 * COLUMNS))


def read_weights(path: Path) -> tuple[dict[str, Tensor], list[str]]:
    try:
        with safe_open(path, "pt") as file:
            classes = json.loads(file.metadata()["edgepipe"])["labels"]
            return {key: file.get_tensor(key) for key in file.keys()}, classes  # noqa: SIM118
    except (SafetensorError, OSError, TypeError, KeyError):
        raise UsageError(f"{path} is not a pretrained detector; to start from a checkpoint, use --weights") from None


def common_class_rows(old_rows: Tensor, count: int) -> Tensor:
    """Return a last layer's weights or biases for new classes, from what its old ones have in common."""
    rows = old_rows.mean(0).repeat(count, *[1] * (old_rows.ndim - 1))
    return rows + (NEW_CLASS_BIAS if rows.ndim == 1 else NEW_CLASS_STD * torch.randn_like(rows))


def keep_known_classes(rows: Tensor, classes: Sequence[str], old_rows: Tensor, old_classes: Sequence[str]) -> Tensor:
    """Return the classes' rows, with the old row for each that the old model has too."""
    for class_id, old_id in _old_rows_by_class(classes, old_classes).items():
        rows[class_id] = old_rows[old_id]
    return rows


def _old_rows_by_class(classes: Sequence[str], old_classes: Sequence[str]) -> dict[int, int]:
    old_ids = {key: old_id for old_id, key in enumerate(map(_normalise, old_classes)) if key}
    return {class_id: old_ids[key] for class_id, key in enumerate(map(_normalise, classes)) if key in old_ids}


def _normalise(name: str) -> str:
    """Return a class name in a form in which `Traffic_Light` is COCO's `traffic light`."""
    return "".join(filter(str.isalnum, name.casefold()))


def lr_decay_recipe(pipe: EasyDict, given: Collection[str]) -> dict[str, object]:
    """Return Muon with the config's schedule. An optimiser of the user's keeps the config's rate and weight decay."""
    optimiser = {} if "PIPELINE.TRAIN.OPTIMIZER" in given else MUON
    return {**optimiser, "AUGMENT.MOSAIC": min(pipe.AUGMENT.MOSAIC, MAX_MOSAIC)}


def long_ema_recipe(pipe: EasyDict, given: Collection[str]) -> dict[str, object]:
    """Return a recipe in which the learning rate stays high, and a long moving average settles the weights.

    For boxes, a rate that falls to nothing overfits a small set. Keypoints and masks gain from that fall.
    """
    recipe = lr_decay_recipe(pipe, given)
    if pipe.TRAIN.EMA and not any(f"PIPELINE.TRAIN.{key}" in given for key in TUNED_WITH):
        recipe |= LONG_EMA
    return recipe
