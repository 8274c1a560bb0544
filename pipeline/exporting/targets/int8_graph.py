"""Which parts of a graph int8 covers, for the quantisers that round every tensor between two layers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.types import Arrays

OUTPUT = ""  # stands for the graph's outputs among the names of layers


class GraphNode(NamedTuple):
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    is_layer: bool  # a convolution or a linear layer. The other nodes connect those


class LayerGraph:
    """Any runtime's graph, from its nodes in topological order and the names of its outputs."""

    def __init__(self, nodes: Sequence[GraphNode], outputs: Collection[str]) -> None:
        self.nodes = nodes
        self.layers = [node.name for node in nodes if node.is_layer]
        self.next_layers: dict[str, set[str]] = {}  # for each node, the layers that its result reaches first
        consumers: dict[str, set[str]] = defaultdict(set, {tensor: {OUTPUT} for tensor in outputs})
        for node in reversed(nodes):
            self.next_layers[node.name] = {name for tensor in node.outputs for name in consumers[tensor]}
            for tensor in node.inputs:
                consumers[tensor] |= {node.name} if node.is_layer else self.next_layers[node.name]

    def output_layers(self) -> list[str]:
        """Return the layers whose results become the outputs, unless there are no others.

        One scale would round box edges, points and logits alike, though their ranges differ a hundredfold.
        """
        last = [name for name in self.layers if OUTPUT in self.next_layers[name]]
        return last if last != self.layers else []

    def with_connectors(self, layers: Collection[str]) -> list[str]:
        """Return those layers, and the nodes that feed only them, so that no float lies between two layers in int8."""
        chosen = set(layers)
        connectors = [node.name for node in self.nodes if not node.is_layer and self.next_layers[node.name]]
        return [*layers, *(name for name in connectors if self.next_layers[name] <= chosen)]


def input_feed(sample: Arrays, input_names: Collection[str]) -> dict[str, np.ndarray]:
    """Return a sample as a batch of one by its inputs' names, without those that the exporter left out."""
    return {f"in{index}": array[None] for index, array in enumerate(sample) if f"in{index}" in input_names}
