"""What a runtime must do for a bundle."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..manifest import Manifest


class Request(NamedTuple):
    """How the caller wants the network to be run: Model's arguments."""

    threads: int
    fp16: bool | None
    providers: Sequence[Any]


class Backend:
    """Runs the network. It imports its runtime only when it is made."""

    name: ClassVar[str]  # the manifest's `runtime`, and the name of its module here
    suffix: ClassVar[str]  # of its model file
    package: ClassVar[str]  # that pip installs its runtime from
    has_providers: ClassVar[bool] = False  # whether it can be asked to run on something other than the processor
    trials: ClassVar[dict[str, dict[str, Any]]] = {"network": {}}  # for each line of the self-test, Model's keywords
    net: Any  # the runtime's own object
    arithmetic: str  # which of the manifest's self_test_limits holds for it

    def __init__(self, manifest: Manifest, request: Request) -> None:
        raise NotImplementedError

    def run(self, inputs: Sequence[np.ndarray], inner: Sequence[str] = ()) -> list[np.ndarray]:
        """The outputs, or the inner tensors of those names. Inputs are contiguous float32, with no batch axis."""
        raise NotImplementedError

    def placement(self, inputs: Sequence[np.ndarray]) -> tuple[str, bool]:
        """What really runs the network, in words, and whether that is what was asked for. '' if there is no choice."""
        return "", True


def without_batch_axis(outputs: Iterable[np.ndarray], manifest: Manifest) -> list[np.ndarray]:
    """Copies, since a runtime may use its buffers again, as float32 in the manifest's shapes."""
    pairs = zip(outputs, manifest.post["outputs"])
    return [np.array(output, np.float32).reshape(entry["dims"]) for output, entry in pairs]
