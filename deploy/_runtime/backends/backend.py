"""What a runtime must do for a bundle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ..manifest import Manifest


class Backend:
    """Runs the network. It imports its runtime only when it is made."""

    name: ClassVar[str]  # the manifest's `runtime`, and the name of its module here
    suffix: ClassVar[str]  # of its model file
    trials: ClassVar[dict[str, dict[str, Any]]]  # for each line of the self-test, the keywords that Model gets
    net: Any  # the runtime's own object
    arithmetic: str  # which of the manifest's self_test_limits holds for it

    def __init__(self, manifest: Manifest, threads: int, fp16: bool | None) -> None:
        raise NotImplementedError

    def run(self, inputs: Sequence[np.ndarray], inner: Sequence[str] = ()) -> list[np.ndarray]:
        """The outputs, or the inner tensors of those names. Inputs are contiguous float32, with no batch axis."""
        raise NotImplementedError
