"""What a runtime must do for a bundle."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Union

import numpy as np

from ..manifest import Manifest
from ..types import Arrays

# A name, or a name with its options. Python 3.9 evaluates no `|` between types.
Provider = Union[str, tuple[str, Mapping[str, object]]]  # noqa: UP007


class BackendOptions(NamedTuple):
    """How the caller wants the network to be run: Model's arguments."""

    threads: int
    fp16: bool | None
    providers: Sequence[Provider]


class Backend:
    """Runs the network. It imports its runtime only when it is made."""

    name: ClassVar[str]  # the manifest's `runtime`, and the name of its module here
    suffix: ClassVar[str]  # of its model file
    package: ClassVar[str]  # that pip installs its runtime from
    has_providers: ClassVar[bool] = False  # whether it can be asked to run on something other than the processor
    self_test_runs: ClassVar[dict[str, bool | None]] = {"network": None}  # each one's title, and its `fp16`
    arithmetic: str  # which of the manifest's self_test_limits holds for it

    def __init__(self, manifest: Manifest, options: BackendOptions) -> None:
        raise NotImplementedError

    def run(self, inputs: Arrays, blob_names: Sequence[str] = ()) -> Arrays:
        """Return the outputs, or the inner tensors of those names, for contiguous float32 with no batch axis."""
        raise NotImplementedError

    def placement(self, inputs: Arrays) -> tuple[str, bool]:
        """Return what really runs the network ('' if there is no choice), and whether that was asked for."""
        return "", True


def without_batch_axis(outputs: Iterable[np.ndarray], manifest: Manifest) -> Arrays:
    """Return float32 copies in the manifest's shapes. A runtime may use its own buffers again."""
    pairs = zip(outputs, manifest.post["outputs"])
    return [np.array(output, np.float32).reshape(entry["dims"]) for output, entry in pairs]
