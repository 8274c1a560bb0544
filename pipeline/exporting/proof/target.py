"""What the proof asks of a target: the runtime that a bundle is made for."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Protocol

from pipeline.errors import UsageError
from pipeline.exporting.proof.child import Child
from pipeline.exporting.proof.infer_file import INFER, joined_runtime
from pipeline.exporting.proof.job import Job, Refusal
from pipeline.log import quiet
from pipeline.runtime.backends.backend import Backend
from pipeline.types import Arrays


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
    spared: list[str]  # those of them that stay in floating point from the start

    def quantise(self, layers: Collection[str]) -> Network:
        """The model with those layers in int8, and the rest in floating point."""


class Target:
    """Makes one job's model for one runtime.

    Any method may raise Refusal. A `child` is running the network that comes with it.
    """

    backend: ClassVar[type[Backend]]
    converter: str
    suffixes: ClassVar[Sequence[str]]  # of the model's files
    routes: Sequence[str] = ("onnx", "onnx-dynamo", "onnx-opset17")  # the exports that its converter reads
    modules: ClassVar[Sequence[str]] = ()  # what it needs of the extra that has its name
    runner_files: ClassVar[Sequence[str]] = (INFER,)  # what `add_runner` writes
    timer: ClassVar[Path] = Path(__file__).parents[2] / "runtime/latency.py"  # the script that times a ladder

    def __init__(self, job: Job) -> None:
        self.job = job

    @classmethod
    def require(cls, converter: str) -> None:
        """Refuses if something that it needs is not installed. `converter` is a path that the user has named, or ''."""
        if missing := [module for module in cls.modules if not find_spec(module)]:
            name = cls.backend.name
            raise UsageError(f"the target {name} needs {' and '.join(missing)}: pip install 'edgepipe[{name}]'")

    @classmethod
    def file_names(cls, model: str, precision: str) -> list[str]:
        """The files that it adds to a bundle."""
        return [*(f"{model}.{suffix}" for suffix in cls.suffixes), *cls.runner_files]

    # Converting.

    def sources(self, exported: Path) -> Iterator[Path]:
        """The exported file, and then other forms of it to try if that one converts wrongly."""
        yield exported

    def convert(self, source: Path, sample: Arrays) -> Network:
        """The model in fp32."""
        raise NotImplementedError

    def to_fp16(self, network: Network) -> Network:
        raise NotImplementedError

    def calibrate(self, network: Network, child: Child, samples: Sequence[Arrays]) -> Quantiser:
        raise NotImplementedError

    def explain(self, failure: str, network: Network, child: Child, onnx: Path | None, sample: Arrays) -> str:
        """Sentences that say where a wrong conversion goes wrong and what helps; '' if that isn't known."""
        return ""

    def warnings(self, network: Network, child: Child, samples: Sequence[Arrays]) -> list[str]:
        """What may go wrong on other hardware than this."""
        return []

    # The code that ships with the model.

    def add_runner(self, kind: str, folder: Path) -> None:
        """Writes the code that runs a bundle with that kind of answer."""
        (folder / INFER).write_text(joined_runtime(kind, self.backend), "utf-8")

    def start(self, folder: Path) -> Child:
        """Starts that code, in another process."""
        return Child(folder, self.backend.name)

    def add_ports(self, manifest: list[dict[str, Any]], folder: Path) -> None:
        """Writes what else a finished bundle holds, such as its code in other languages."""

    def replay_ports(self, folder: Path) -> dict[str, str]:
        """Replays the test vectors through that code. Gives each language with '', or with why it could not be run."""
        return {}


@contextmanager
def refusing(step: str) -> Iterator[None]:
    """Around a call into a converter or a quantiser, which raise all kinds of error for a model they can't take."""
    try:
        with quiet():
            yield
    except (Refusal, OSError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise Refusal(f"{step}: {type(error).__name__}: {cause}") from None
