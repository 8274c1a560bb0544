"""int8 for OpenVINO, with NNCF."""

from collections.abc import Collection, Sequence

from pipeline.exporting.proof.target import ConvertedModel, Quantiser, refuse_on_error
from pipeline.exporting.targets.int8_graph import GraphNode, LayerGraph, input_feed
from pipeline.exporting.targets.openvino.model_files import read_ir, serialise_ir
from pipeline.types import Arrays

LAYER_OPS = ("Convolution", "GroupConvolution", "ConvolutionBackpropData", "GroupConvolutionBackpropData", "MatMul")
RANKING_SAMPLES = 4  # NNCF calibrates anew each time, and these suffice to see how sensitive one layer is


class NncfQuantiser(Quantiser):
    """NNCF rounds a layer's input and leaves the graph's outputs in floating point, so no layer starts as a float."""

    def __init__(self, model: ConvertedModel, samples: Sequence[Arrays]) -> None:
        self.model = model
        ir = read_ir(model)
        input_names = {name for port in ir.inputs for name in port.get_names()}
        self.feeds = [input_feed(sample, input_names) for sample in samples]
        nodes = []
        for op in ir.get_ordered_ops():
            name = op.get_friendly_name()  # which names its output too
            if inputs := [value.get_node().get_friendly_name() for value in op.input_values()]:
                nodes.append(GraphNode(name, inputs, [name], is_layer=op.get_type_name() in LAYER_OPS))
        self.graph = LayerGraph(nodes, [result.get_friendly_name() for result in ir.get_results()])
        self.layers = self.graph.layers

    def quantise(self, layers: Collection[str]) -> ConvertedModel:
        chosen = set(self.graph.with_connectors(layers))
        ignored = [node.name for node in self.graph.nodes if node.name not in chosen]
        feeds = self.feeds if len(layers) > 1 or len(self.layers) == 1 else self.feeds[:RANKING_SAMPLES]
        with refuse_on_error("NNCF"):
            import nncf  # after openvino, whose import has switched the telemetry of both off

            ir = nncf.quantize(
                read_ir(self.model),
                nncf.Dataset(feeds),
                preset=nncf.QuantizationPreset.MIXED,
                subset_size=len(feeds),
                ignored_scope=nncf.IgnoredScope(names=ignored, validate=False),
            )
            return serialise_ir(ir, "int8")
