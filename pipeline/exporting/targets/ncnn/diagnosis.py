"""Finding the layer where a converted model goes wrong, and what is known to help."""

from pathlib import Path

import numpy as np
import onnx

from pipeline.exporting.onnx.running import onnx_runner
from pipeline.exporting.proof.child import Child
from pipeline.exporting.proof.job import Refusal
from pipeline.exporting.targets.ncnn.layers import Layer
from pipeline.runtime.vectors import relative_error
from pipeline.types import Arrays

REMEDIES = {
    "pool": "avg_pool2d(ceil_mode=True) converts wrongly; pad the input and leave ceil_mode off",
    "reduc": "a sum or mean over one axis can convert to nothing; use a 1x1 convolution, or reduce two axes",
    "interp": "antialiased and nearest-exact resizing convert wrongly; use plain nearest or bilinear",
    **dict.fromkeys(
        ("argmax", "where", "nonmax", "nms", "amax", "topk", "sort", "gather", "nonzero"),
        "ncnn has no such operation; return the raw tensor and do this step after the network",
    ),
    "slice": "a slice may have a step only along an image's height or width",
}


def remedy(text: str) -> str:
    return next((f" Known cause: {advice}." for word, advice in REMEDIES.items() if word in text.lower()), "")


def first_wrong_layer(source: Path, layers: list[Layer], child: Child, sample: Arrays) -> str:
    """The converter keeps no names, so blobs are matched with the ONNX graph's tensors by their values."""
    model = onnx.load(source)
    del model.graph.output[:]
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output if name
    )
    working = [layer for layer in layers if layer.kind not in ("Input", "Split", "MemoryData")]
    try:
        tensors = [
            np.sort(t, None) for t in onnx_runner(model.SerializeToString())(sample) if isinstance(t, np.ndarray)
        ]
        blobs = child.blobs(sample, [layer.outputs[0] for layer in working])
    except Refusal:
        return ""
    right = {
        layer.name
        for layer, blob in zip(working, (np.sort(blob, None) for blob in blobs), strict=True)
        if any(tensor.size == blob.size and relative_error([blob], [tensor]) < 1e-4 for tensor in tensors)
    }
    # A layer that the converter added has no twin either, but then a layer after it is right again.
    feeds_right: set[str] = set()
    for layer in reversed(layers):
        if layer.name in right or feeds_right.intersection(layer.outputs):
            feeds_right.update(layer.inputs)
            right.add(layer.name)
    wrong = next((layer for layer in working if layer.name not in right), None)
    return f" The results first part at the layer {wrong.name} ({wrong.kind}).{remedy(wrong.kind)}" if wrong else ""
