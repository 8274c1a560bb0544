"""ncnn as a target."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.exporting.proof.job import ExportJob, ProofError
from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.proof.target import ConvertedModel, Quantiser, Target
from pipeline.exporting.targets.ncnn import cpp, model_files
from pipeline.exporting.targets.ncnn.convert import find_onnx2ncnn, run_converter
from pipeline.exporting.targets.ncnn.diagnosis import find_wrong_layer, known_cause
from pipeline.exporting.targets.ncnn.fp16_overflow import overflow_warnings
from pipeline.exporting.targets.ncnn.int8_calibration import NcnnQuantiser
from pipeline.exporting.targets.ncnn.rewrite import rewrite_patterns
from pipeline.runtime.backends.ncnn import NcnnBackend
from pipeline.runtime.types import ManifestStages
from pipeline.types import Arrays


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
        return [*super().file_names(model, precision), *table, *cpp.file_names()]

    def source_variants(self, exported: Path) -> Iterator[Path]:
        yield exported
        if exported.suffix == ".onnx" and (rewritten := rewrite_patterns(exported)):
            yield rewritten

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
        cpp.write_cpp(manifest, folder)

    def replay_ports(self, folder: Path) -> dict[str, str]:
        return {"cpp": cpp.replay(folder)}
