"""What a photo looks like to a model, as one row of numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import nn

from pipeline.tensors import tensors_in

LEVELS = 2  # of a backbone's maps, the coarsest


class Features:
    """`latest` is of the last photo that went through the model. It stays empty if the model shows nothing."""

    def __init__(self) -> None:
        self.latest = np.zeros(0, np.float32)

    def note(self, maps: Any) -> None:
        shown = [tensor[0].float() for tensor in list(tensors_in(maps))[-LEVELS:]]
        means = [tensor.reshape(len(tensor), -1).mean(1).cpu().numpy() for tensor in shown]
        self.latest = np.concatenate([np.zeros(0, np.float32), *means])


@contextmanager
def watching(model: nn.Module) -> Iterator[Features]:
    """Features are what the model's `backbone` gives or, if it has none, what its first `class_layers` is given."""
    features, hooks = Features(), []
    if isinstance(backbone := getattr(model, "backbone", None), nn.Module):
        hooks.append(backbone.register_forward_hook(lambda _module, _inputs, output: features.note(output)))
    elif layers := getattr(model, "class_layers", ()):
        hooks.append(model.get_submodule(layers[0]).register_forward_pre_hook(lambda _, inputs: features.note(inputs)))
    try:
        yield features
    finally:
        for hook in hooks:
            hook.remove()
