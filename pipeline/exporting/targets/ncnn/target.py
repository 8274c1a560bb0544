"""ncnn as a target. A converter's exit status means little: its result is judged by running."""

import shutil
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.exporting.proof.job import ExportJob, ProofError
from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.proof.target import ConvertedModel, Quantiser, Target
from pipeline.exporting.targets.ncnn import cpp, model_files
from pipeline.exporting.targets.ncnn.diagnosis import find_wrong_layer, known_cause, overflow_warnings
from pipeline.exporting.targets.ncnn.int8_calibration import NcnnQuantiser
from pipeline.exporting.targets.ncnn.rewrite import rewrite_patterns
from pipeline.runtime.backends.ncnn import NcnnBackend
from pipeline.runtime.types import ManifestStages
from pipeline.types import Arrays

TIMEOUT_SECONDS = 900


class NcnnTarget(Target):
    backend = NcnnBackend
    converter = "pnnx"
    suffixes = ("param", "bin")
    routes: Sequence[str] = (*Target.routes, "torchscript")

    def __init__(self, job: ExportJob) -> None:
        super().__init__(job)
        self.onnx2ncnn = find_onnx2ncnn(job.onnx2ncnn)
        if self.onnx2ncnn:
            self.converter = "onnx2ncnn"
            self.routes = Target.routes

    @classmethod
    def require_installed(cls, converter: str) -> None:
        find_onnx2ncnn(converter)

    @classmethod
    def file_names(cls, model: str, precision: str) -> list[str]:
        table = [f"{model}.table"] if precision == "int8" else []
        return [*super().file_names(model, precision), *table, *(f"cpp/{path.name}" for path in cpp.SOURCES.iterdir())]

    def rewrite(self, exported: Path) -> Path | None:
        return rewrite_patterns(exported) if exported.suffix == ".onnx" else None

    def convert(self, source: Path, sample: Arrays) -> ConvertedModel:
        model = model_files.ncnn_model(*run_converter(source, sample, self.onnx2ncnn), "fp32")
        model_files.read_layers(model)  # refuses a file that is not ncnn's
        return model

    def to_fp16(self, model: ConvertedModel) -> ConvertedModel:
        layers = model_files.read_layers_with_weights(model)
        return model_files.serialise(model_files.weights_to_fp16(layers), "fp16")

    def calibrate(self, model: ConvertedModel, process: BundleProcess, samples: Sequence[Arrays]) -> Quantiser:
        return NcnnQuantiser(model_files.read_layers_with_weights(model), process, samples)

    def diagnose(
        self, failure: str, model: ConvertedModel, process: BundleProcess, onnx_file: Path | None, sample: Arrays
    ) -> str:
        layer = find_wrong_layer(onnx_file, model_files.read_layers(model), process, sample) if onnx_file else None
        if layer is None:
            return known_cause(failure)
        return f" The results first part at the layer {layer.name} ({layer.type}).{known_cause(layer.type)}"

    def hardware_warnings(self, model: ConvertedModel, process: BundleProcess, samples: Sequence[Arrays]) -> list[str]:
        try:
            layers = model_files.read_layers_with_weights(model)
        except ProofError:  # weights of an unknown layout only go unexamined
            layers = model_files.read_layers(model)
        return overflow_warnings(layers, process, samples)

    def add_ports(self, manifest: ManifestStages, folder: Path) -> None:
        super().add_ports(manifest, folder)
        cpp.write_cpp(manifest, folder)

    def replay_ports(self, folder: Path) -> dict[str, str]:
        return {"cpp": cpp.replay(folder)}


def find_onnx2ncnn(setting: str) -> str:
    """Return the absolute path of the older converter that the setting names, or '' if it names none."""
    if not setting:
        return ""
    program = shutil.which(Path(setting).expanduser())
    if program is None:
        raise UsageError(f"PIPELINE.DEPLOY.ONNX2NCNN: {setting} is not a program; leave it empty to use pnnx")
    return str(Path(program).absolute())


def run_converter(source: Path, sample: Arrays, onnx2ncnn: str) -> tuple[str, bytes]:
    """Convert with that onnx2ncnn, or else with pnnx. Returns the .param's text and the .bin's bytes."""
    param, weights = source.with_name("model.ncnn.param"), source.with_name("model.ncnn.bin")
    if onnx2ncnn:
        command = [onnx2ncnn, source.name, param.name, weights.name]
    else:
        package = find_spec("pnnx")  # importing it would load torch's C++ frontends a second time
        assert package and package.origin
        shapes = ",".join(str([1, *array.shape]).replace(" ", "") for array in sample)
        command = [str(Path(package.origin).with_name("pnnx")), source.name, f"inputshape={shapes}", "fp16=0"]
    name = Path(command[0]).name
    try:
        result = subprocess.run(command, cwd=source.parent, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ProofError(f"conversion: {name} did not finish: {error}") from None
    if result.returncode or not (param.exists() and weights.exists()):
        last_lines = " ".join(result.stderr.decode(errors="replace").splitlines()[-2:])[-300:]
        raise ProofError(f"conversion: {name} {'crashed' if result.returncode < 0 else 'failed'}: {last_lines}")
    return param.read_text("utf-8", errors="replace"), weights.read_bytes()
