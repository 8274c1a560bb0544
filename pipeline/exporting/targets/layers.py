"""Which parts of a graph int8 covers, for the quantisers that round every tensor between two layers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

ANSWER = ""  # stands for the graph's outputs among the names of layers


class Node(NamedTuple):
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    is_layer: bool  # a convolution or a linear layer. The other nodes join those


class Layers:
    """`nodes` are in an order in which they can run, and `outputs` are the graph's."""

    def __init__(self, nodes: Sequence[Node], outputs: Collection[str]) -> None:
        self.nodes = nodes
        self.names = [node.name for node in nodes if node.is_layer]
        self.feeds: dict[str, set[str]] = {}  # for each node, the layers that its result reaches first
        readers: dict[str, set[str]] = defaultdict(set, {tensor: {ANSWER} for tensor in outputs})
        for node in reversed(nodes):
            self.feeds[node.name] = {name for tensor in node.outputs for name in readers[tensor]}
            for tensor in node.inputs:
                readers[tensor] |= {node.name} if node.is_layer else self.feeds[node.name]

    def last(self) -> list[str]:
        """The layers whose results become the outputs, unless there are no others.

        One scale would round box edges, points and logits alike, though their ranges differ a hundredfold.
        """
        last = [name for name in self.names if ANSWER in self.feeds[name]]
        return last if last != self.names else []

    def with_joints(self, layers: Collection[str]) -> list[str]:
        """Those layers, and the nodes that feed only them, so that no float lies between two layers in int8."""
        chosen = set(layers)
        joints = (node.name for node in self.nodes if not node.is_layer)
        return [*layers, *(name for name in joints if self.feeds[name] and self.feeds[name] <= chosen)]
