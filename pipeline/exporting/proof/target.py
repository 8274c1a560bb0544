"""What the proof asks of a target: the runtime that a bundle is made for."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

from pipeline.errors import UsageError
from pipeline.exporting.proof.infer_file import INFER, joined_runtime
from pipeline.exporting.proof.job import ExportJob, ProofError
from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.proof.service_files import SERVICE_FILES, write_service
from pipeline.log import log, suppress_output
from pipeline.runtime.backends.backend import Backend
from pipeline.runtime.types import ManifestStages
from pipeline.types import Arrays

REQUIREMENTS = "requirements.txt"
COMMON_PACKAGES = ("numpy", "opencv-python-headless>=4.5.1")  # what every infer.py needs beside its runtime


@dataclass(frozen=True)
class ConvertedModel:
    """A model in a target's own format, in one precision."""

    precision: str
    files: dict[str, bytes]  # what the backend loads, by suffix
    options: Mapping[str, object] = field(default_factory=dict)  # for the backend, through the manifest
    extras: dict[str, bytes] = field(default_factory=dict)  # more files for the user, by suffix

    @property
    def size(self) -> int:
        return sum(map(len, self.files.values()))


class Quantiser:
    """A model that is calibrated for int8. Each target has one, in its int8_calibration.py."""

    layers: list[str]  # those that can be quantised
    float_layers: Sequence[str] = ()  # those of them that stay in floating point from the start

    def default_layers(self) -> list[str]:
        return [name for name in self.layers if name not in self.float_layers]

    def quantise(self, layers: Collection[str]) -> ConvertedModel:
        """Return the model with those layers in int8, and the rest in floating point."""
        raise NotImplementedError

    def choose_float_layers(
        self, prove: Callable[[ConvertedModel], None], measure_error: Callable[[ConvertedModel], float]
    ) -> list[str]:
        """Keep ever more layers in floating point until `prove` no longer refuses, and return those layers.

        The first to be kept are those that give the largest error when they alone are quantised.
        """
        ranked = self.default_layers()
        kept = 0
        while True:
            try:
                prove(self.quantise(ranked[kept:]))
                return [*self.float_layers, *ranked[:kept]]
            except ProofError as error:
                if not kept:
                    log.info(f"{error}. Looking for the most sensitive layers.")
                    ranked.sort(key=lambda name: -measure_error(self.quantise([name])))
                kept += 1 + kept // 3
                if kept >= len(ranked):
                    message = f"{error}, even with all but the least sensitive layers in floating point"
                    raise ProofError(message) from None


class Target:
    """Makes one job's model for one runtime.

    Any method may refuse the model. Where one takes a `process`, that is running the `model` that comes with it.
    """

    backend: ClassVar[type[Backend]]
    converter: str  # its name, for messages
    suffixes: ClassVar[Sequence[str]]  # of the model's files
    routes: Sequence[str] = ("onnx", "onnx-dynamo", "onnx-opset17")  # the exports that its converter reads
    required_modules: ClassVar[Sequence[str]] = ()  # from the extra that has its name
    runner_files: ClassVar[Sequence[str]] = (INFER, REQUIREMENTS)  # what `add_runner` writes
    port_files: ClassVar[Sequence[str]] = SERVICE_FILES  # and `add_ports`
    latency_script: ClassVar[Path] = Path(__file__).parents[2] / "runtime/latency.py"

    def __init__(self, job: ExportJob) -> None:
        self.job = job

    @classmethod
    def require_installed(cls, converter: str) -> None:
        """Refuse if something that it needs is missing. `converter` is a path that the user has named, or ''."""
        if missing := [module for module in cls.required_modules if not find_spec(module)]:
            name = cls.backend.name
            raise UsageError(f"the target {name} needs {' and '.join(missing)}: pip install 'edgepipe[{name}]'")

    @classmethod
    def file_names(cls, model: str, precision: str) -> list[str]:
        """Return the names of the files that it adds to a bundle."""
        return [*(f"{model}.{suffix}" for suffix in cls.suffixes), *cls.runner_files, *cls.port_files]

    # Converting.

    def rewrite(self, exported: Path) -> Path | None:
        """Return another form of an exported file that converted wrongly, or None if there is none to try."""
        return None

    def convert(self, source: Path, sample: Arrays) -> ConvertedModel:
        """Convert an exported file to the fp32 model. `sample` gives the inputs' shapes."""
        raise NotImplementedError

    def to_fp16(self, model: ConvertedModel) -> ConvertedModel:
        raise NotImplementedError

    def calibrate(self, model: ConvertedModel, process: BundleProcess, samples: Sequence[Arrays]) -> Quantiser:
        """Measure the fp32 model's activations on those samples, for int8."""
        raise NotImplementedError

    def diagnose(
        self, failure: str, model: ConvertedModel, process: BundleProcess, onnx_file: Path | None, sample: Arrays
    ) -> str:
        """Return sentences that say where a conversion goes wrong and what helps, or '' if that isn't known.

        `model` failed with the message `failure`. `onnx_file` is known to be right, to compare with on `sample`.
        """
        return ""

    def hardware_warnings(self, model: ConvertedModel, process: BundleProcess, samples: Sequence[Arrays]) -> list[str]:
        """Return what may go wrong on other hardware than this."""
        return []

    # The code that ships with the model.

    def add_runner(self, kind: str, folder: Path) -> None:
        """Write the code that runs a bundle with that kind of answer, and the list of what that code needs."""
        (folder / INFER).write_text(joined_runtime(kind, self.backend), "utf-8")
        (folder / REQUIREMENTS).write_text("\n".join([self.backend.package, *COMMON_PACKAGES, ""]), "utf-8")

    def start(self, folder: Path) -> BundleProcess:
        """Start the code of the bundle in that folder, in another process."""
        return BundleProcess(folder, self.backend.name)

    def add_ports(self, manifest: ManifestStages, folder: Path) -> None:
        """Write what else a finished bundle holds: the service, and its code in other languages."""
        write_service(folder)

    def replay_ports(self, folder: Path) -> dict[str, str]:
        """Replay the test vectors in those languages. Returns each with '', or with why it could not be run."""
        return {}


@contextmanager
def refuse_on_error(step: str) -> Iterator[None]:
    """Silence a converter or a quantiser, and turn any error that it raises into a refusal of the model."""
    try:
        with suppress_output():
            yield
    except (ProofError, OSError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise ProofError(f"{step}: {type(error).__name__}: {cause}") from None
