"""OpenVINO as a target."""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from pipeline.exporting.proof.child import Child
from pipeline.exporting.proof.target import Network, Target, refusing
from pipeline.exporting.targets.layers import Layers, Node
from pipeline.runtime.backends.openvino import OpenVinoBackend, import_openvino
from pipeline.types import Arrays

LAYERS = ("Convolution", "GroupConvolution", "ConvolutionBackpropData", "GroupConvolutionBackpropData", "MatMul")
# Neither a narrower arithmetic nor int8 inputs to linear layers, which it would choose by itself on some processors.
OPTIONS = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
RANKING_SAMPLES = 4  # NNCF calibrates anew each time, and these suffice to see how sensitive one layer is


class OpenVinoTarget(Target):
    backend = OpenVinoBackend
    converter = "openvino"
    suffixes = ("xml", "bin")
    modules = ("openvino", "nncf")

    def convert(self, source: Path, sample: Arrays) -> Network:
        with refusing("OpenVINO's converter"):
            return _network("fp32", import_openvino().convert_model(source))

    def to_fp16(self, network: Network) -> Network:
        with refusing("OpenVINO's converter"):
            return _network("fp16", _model_of(network))

    def calibrate(self, network: Network, child: Child, samples: Sequence[Arrays]) -> "NncfQuantiser":
        with refusing("NNCF"):
            return NncfQuantiser(network, samples)


class NncfQuantiser:
    def __init__(self, network: Network, samples: Sequence[Arrays]) -> None:
        self.network = network
        model = _model_of(network)
        names = {name for port in model.inputs for name in port.get_names()}
        self.feeds = [{f"in{n}": array[None] for n, array in enumerate(each) if f"in{n}" in names} for each in samples]
        nodes = [_node(operation) for operation in model.get_ordered_ops() if operation.get_input_size()]
        self.graph = Layers(nodes, [result.get_friendly_name() for result in model.get_results()])
        self.layers = self.graph.names
        self.spared: list[str] = []  # NNCF rounds a layer's input, and leaves the graph's outputs in floating point

    def quantise(self, layers: Collection[str]) -> Network:
        chosen = set(self.graph.with_joints(layers))
        ignored = [node.name for node in self.graph.nodes if node.name not in chosen]
        feeds = self.feeds if len(layers) > 1 or len(self.layers) == 1 else self.feeds[:RANKING_SAMPLES]
        with refusing("NNCF"):
            import nncf  # after openvino, whose import has switched the telemetry of both off

            model = nncf.quantize(
                _model_of(self.network),
                nncf.Dataset(feeds),
                preset=nncf.QuantizationPreset.MIXED,
                subset_size=len(feeds),
                ignored_scope=nncf.IgnoredScope(names=ignored, validate=False),
            )
            return _network("int8", model)


def _node(operation: Any) -> Node:
    """A tensor goes by the name of the operation that makes it."""
    name = operation.get_friendly_name()
    sources = [value.get_node().get_friendly_name() for value in operation.input_values()]
    return Node(name, sources, [name], operation.get_type_name() in LAYERS)


def _network(precision: str, model: Any) -> Network:
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "model.xml")
        import_openvino().save_model(model, graph, compress_to_fp16=precision == "fp16")
        return Network(precision, {"xml": graph.read_bytes(), "bin": graph.with_suffix(".bin").read_bytes()}, OPTIONS)


def _model_of(network: Network) -> Any:
    return import_openvino().Core().read_model(network.files["xml"], network.files["bin"])
