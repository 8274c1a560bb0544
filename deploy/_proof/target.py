"""What the proof asks of a target: the runtime that a bundle is made for."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from pipeline.proof import Arrays

from .._runtime.backends.backend import Backend
from .child import Child


@dataclass(frozen=True)
class Network:
    """A converted model in one precision."""

    precision: str
    files: dict[str, bytes]  # what the backend loads, by suffix
    options: dict[str, Any]  # for the backend, through the manifest
    extras: dict[str, bytes] = field(default_factory=dict)  # further files for the user, by suffix

    @property
    def size(self) -> int:
        return sum(map(len, self.files.values()))


class Quantiser(Protocol):
    """A model that is calibrated for int8."""

    layers: list[str]  # those that can be quantised

    def quantise(self, layers: Collection[str]) -> Network:
        """The model with those layers in int8, and the rest in floating point."""


class Target(Protocol):
    """Any method may raise Refusal. A `child` is running the network that comes with it."""

    backend: ClassVar[type[Backend]]
    converter: str

    def file_names(self, model: str, precision: str) -> list[str]:
        """The files that it adds to a bundle."""

    def takes(self, route: str) -> bool:
        """Whether its converter reads what that route exports."""

    def sources(self, exported: Path) -> Iterator[Path]:
        """The exported file, and then other forms of it to try if that one converts wrongly."""

    def convert(self, source: Path, sample: Arrays) -> Network:
        """The model in fp32."""

    def explain(self, failure: str, network: Network, child: Child, onnx: Path | None, sample: Arrays) -> str:
        """Sentences that say where a wrong conversion goes wrong and what helps; '' if that isn't known."""

    def warnings(self, network: Network, child: Child, samples: Sequence[Arrays]) -> list[str]:
        """What may go wrong on other hardware than this."""

    def to_fp16(self, network: Network) -> Network: ...

    def calibrate(self, network: Network, child: Child, samples: Sequence[Arrays]) -> Quantiser: ...

    def add_ports(self, manifest: list[dict[str, Any]], folder: Path) -> None:
        """Writes the bundle's code in languages other than Python."""

    def replay_ports(self, folder: Path) -> dict[str, str]:
        """Replays the test vectors through that code. Gives each language with '', or with why it could not be run."""
