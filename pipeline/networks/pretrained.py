"""The weights that ship in the package. recipes/pretrain/ makes them, and docs/model_card.md describes them."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from pipeline.errors import UsageError
from pipeline.log import log
from pipeline.scripts import BUILT_IN

PACKAGED = BUILT_IN / "model/detection/small.safetensors"
NEW_CLASS_BIAS = 2.0  # a class of the user's is far more common in their photos than COCO's average class in its own
NEW_CLASS_SPREAD = 0.1  # or classes that look alike would all start as one


def load_shared(model: nn.Module, path: Path, classes: Sequence[str], must_fit: bool) -> None:
    """Loads every layer that the model has in common with the pretrained detector.

    A layer of another shape is refused if all `must_fit`. Otherwise a subclass has changed it, and it starts anew.
    """
    weights, known = _read(path)
    own = model.state_dict()
    for key in [key for key in weights if key in own and ".out." in key]:
        weights[key] = _class_rows(weights[key].float(), known, classes)
    if misfits := [key for key in own if key in weights and own[key].shape != weights[key].shape]:
        if must_fit:
            raise UsageError(f"{path} is of a detector of another size: {misfits[0]} doesn't fit")
        log.warning(f"{len(misfits)} pretrained tensors don't fit {type(model).__name__}, such as {misfits[0]}")
    model.load_state_dict({key: value for key, value in weights.items() if key not in misfits}, strict=False)
    if hasattr(model, "heads") and (kept := [name for name in classes if _plain(name) in known]):
        log.info(f"These classes start from what the pretrained detector knows of them: {', '.join(kept)}")


def _read(path: Path) -> tuple[dict[str, Tensor], list[str]]:
    try:
        with safe_open(path, "pt") as file:
            classes = json.loads(file.metadata()["edgepipe"])["labels"]
            return {key: file.get_tensor(key) for key in file.keys()}, list(map(_plain, classes))  # noqa: SIM118
    except (SafetensorError, OSError, TypeError, KeyError):
        raise UsageError(f"{path} is not a pretrained detector; to start from a checkpoint, use --weights") from None


def _class_rows(layer: Tensor, known: list[str], classes: Sequence[str]) -> Tensor:
    """A head's last weight or bias: the four rows of the box, then one for each of the new classes."""
    box, old = layer[:4], layer[4:]
    rows = old.mean(0).repeat(len(classes), *[1] * (layer.ndim - 1))
    rows += NEW_CLASS_BIAS if layer.ndim == 1 else NEW_CLASS_SPREAD * torch.randn_like(rows)
    for number, name in enumerate(map(_plain, classes)):
        if name in known:
            rows[number] = old[known.index(name)]
    return torch.cat([box, rows])


def _plain(name: str) -> str:
    """`Traffic_Light` is COCO's `traffic light`."""
    return "".join(filter(str.isalnum, name.casefold()))
