"""Finding the layer where a converted model goes wrong, and what is known to help."""

from pathlib import Path

import numpy as np
import onnx

from pipeline.exporting.onnx.graphs import replace_all
from pipeline.exporting.onnx.session import onnx_runner
from pipeline.exporting.proof.job import ProofError
from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.targets.ncnn.model_files import Layer
from pipeline.runtime.vectors import relative_error
from pipeline.types import Arrays

KNOWN_CAUSES = {
    "pool": "avg_pool2d(ceil_mode=True) converts wrongly; pad the input and leave ceil_mode off",
    "reduc": "a sum or mean over one axis can convert to nothing; use a 1x1 convolution, or reduce two axes",
    "interp": "antialiased and nearest-exact resizing convert wrongly; use plain nearest or bilinear",
    **dict.fromkeys(
        ("argmax", "where", "nonmax", "nms", "amax", "topk", "sort", "gather", "nonzero"),
        "ncnn has no such operation; return the raw tensor and do this step after the network",
    ),
    "slice": "a slice may have a step only along an image's height or width",
}


def known_cause(text: str) -> str:
    """Return a sentence of advice for an operator that the text names, or ''."""
    return next((f" Known cause: {advice}." for word, advice in KNOWN_CAUSES.items() if word in text.lower()), "")


def find_wrong_layer(onnx_file: Path, layers: list[Layer], process: BundleProcess, sample: Arrays) -> Layer | None:
    """Return the first layer whose result the ONNX graph doesn't have. The converter keeps no names: values decide."""
    model = onnx.load(onnx_file)
    names = [name for node in model.graph.node for name in node.output if name]
    replace_all(model.graph.output, [onnx.ValueInfoProto(name=name) for name in names])
    computing = [layer for layer in layers if layer.type not in ("Input", "Split", "MemoryData")]
    try:
        onnx_outputs = onnx_runner(model.SerializeToString())(sample)
        blobs = process.activations(sample, [layer.outputs[0] for layer in computing])
    except ProofError:
        return None
    expected = [np.sort(output, axis=None) for output in onnx_outputs if isinstance(output, np.ndarray)]
    right = set()
    for layer, blob in zip(computing, blobs, strict=True):
        values = np.sort(blob, axis=None)
        if any(tensor.size == values.size and relative_error([values], [tensor]) < 1e-4 for tensor in expected):
            right.add(layer.name)
    # A layer that the converter added has no twin either, but then a layer after it is right again.
    inputs_of_right: set[str] = set()
    for layer in reversed(layers):
        if layer.name in right or inputs_of_right.intersection(layer.outputs):
            inputs_of_right.update(layer.inputs)
            right.add(layer.name)
    return next((layer for layer in computing if layer.name not in right), None)
