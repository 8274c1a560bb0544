"""Pruning a graph to new outputs."""

import sys

from onnx import TensorProto, helper

from pipeline.exporting.onnx.graphs import set_outputs


def test_a_graph_deeper_than_the_recursion_limit_is_pruned_and_keeps_its_metadata():
    depth = sys.getrecursionlimit() + 100
    nodes = [helper.make_node("Relu", [f"t{n}"], [f"t{n + 1}"]) for n in range(depth + 5)]
    nodes.insert(1, helper.make_node("Neg", ["t1"], ["unused"]))
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4]) for name in ("t0", f"t{depth + 5}")]
    model = helper.make_model(helper.make_graph(nodes, "deep", ends[:1], ends[1:]))
    helper.set_model_props(model, {"names": "cat"})
    set_outputs(model, [f"t{depth}", "t3"])
    assert [node.output[0] for node in model.graph.node] == [f"t{n + 1}" for n in range(depth)]
    assert [value.name for value in model.graph.output] == [f"t{depth}", "t3"]
    assert (model.graph.name, model.metadata_props[0].value) == ("deep", "cat")
