"""ncnn as a target."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.exporting.proof.child import Child
from pipeline.exporting.proof.job import Job, Refusal
from pipeline.exporting.proof.target import Network, Target
from pipeline.exporting.targets.ncnn import cpp, int8
from pipeline.exporting.targets.ncnn.convert import convert, find_onnx2ncnn
from pipeline.exporting.targets.ncnn.diagnosis import first_wrong_layer, remedy
from pipeline.exporting.targets.ncnn.layers import Layer, parse_param, serialise, to_fp16, with_weights
from pipeline.exporting.targets.ncnn.overflow import fp16_worries
from pipeline.exporting.targets.ncnn.rewrite import rewritten
from pipeline.runtime.backends.ncnn import FP16_OPTIONS, NcnnBackend
from pipeline.types import Arrays


class NcnnTarget(Target):
    backend = NcnnBackend
    suffixes = ("param", "bin")
    routes: Sequence[str] = (*Target.routes, "torchscript")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.onnx2ncnn = find_onnx2ncnn(job.onnx2ncnn)  # the older converter's path, or '' for pnnx
        self.converter = "onnx2ncnn" if self.onnx2ncnn else "pnnx"
        if self.onnx2ncnn:
            self.routes = Target.routes

    @classmethod
    def require(cls, converter: str) -> None:
        find_onnx2ncnn(converter)

    @classmethod
    def file_names(cls, model: str, precision: str) -> list[str]:
        table = [f"{model}.table"] if precision == "int8" else []
        return [*super().file_names(model, precision), *table, *cpp.file_names()]

    def sources(self, exported: Path) -> Iterator[Path]:
        yield exported
        if exported.suffix == ".onnx" and (plainer := rewritten(exported)):
            yield plainer

    def convert(self, source: Path, sample: Arrays) -> Network:
        param_file, weights_file = convert(source, sample, self.onnx2ncnn)
        param = param_file.read_text("utf-8", errors="replace")
        parse_param(param)  # refuses a file that is not ncnn's
        return _network("fp32", param, weights_file.read_bytes())

    def explain(self, failure: str, network: Network, child: Child, onnx: Path | None, sample: Arrays) -> str:
        where = first_wrong_layer(onnx, _layers(network), child, sample) if onnx else ""
        return where or remedy(failure)

    def warnings(self, network: Network, child: Child, samples: Sequence[Arrays]) -> list[str]:
        layers = _layers(network)
        with suppress(Refusal):  # weights of an unknown layout only go unexamined
            layers = _weighted_layers(network)
        return fp16_worries(layers, child, samples)

    def to_fp16(self, network: Network) -> Network:
        return _network("fp16", *serialise(to_fp16(_weighted_layers(network))))

    def calibrate(self, network: Network, child: Child, samples: Sequence[Arrays]) -> "NcnnQuantiser":
        layers = _weighted_layers(network)
        return NcnnQuantiser(layers, int8.calibrate(layers, child, samples))

    def add_ports(self, manifest: list[dict[str, Any]], folder: Path) -> None:
        cpp.write_cpp(manifest, folder)

    def replay_ports(self, folder: Path) -> dict[str, str]:
        return {"cpp": cpp.replay(folder)}


class NcnnQuantiser:
    def __init__(self, model: list[Layer], scales: dict[str, float]) -> None:
        self.model, self.scales = model, scales
        self.layers = list(scales)
        self.spared: list[str] = []  # ncnn rounds only a layer's input, so the last ones lose nothing more than others

    def quantise(self, layers: Collection[str]) -> Network:
        network = _network("int8", *serialise(int8.quantise(self.model, self.scales, layers)))
        return replace(network, extras={"table": int8.calibration_table(self.model, self.scales, layers).encode()})


def _network(precision: str, param: str, weights: bytes) -> Network:
    options = dict.fromkeys(FP16_OPTIONS, precision == "fp16")
    options["use_bf16_storage"] = False
    options["use_winograd_convolution"] = precision != "int8"  # full-range weights overflow in its int8 kernels
    return Network(precision, {"param": param.encode(), "bin": weights}, options)


def _layers(network: Network) -> list[Layer]:
    return parse_param(network.files["param"].decode())


def _weighted_layers(network: Network) -> list[Layer]:
    return with_weights(_layers(network), network.files["bin"])
