"""Finding the layer where a converted model goes wrong, or would overflow in fp16, and what is known to help."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from pipeline.exporting.onnx.graphs import onnx_runner, replace_all
from pipeline.exporting.proof.job import ProofError
from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.targets.ncnn.model_files import Layer
from pipeline.runtime.selftest import relative_error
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
FP16_MAX = 65504
FP16_MARGIN = 4  # other inputs may give larger values than the few that are tried
NORMS = ("LayerNorm", "InstanceNorm", "GroupNorm", "RMSNorm", "Normalize")
SQUARING_REDUCTIONS, SUMMING_REDUCTIONS = (2, 8), (0, 1, 3, 7, 9)  # by their operation's number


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


def overflow_warnings(layers: list[Layer], process: BundleProcess, samples: Sequence[Arrays]) -> list[str]:
    """Return a warning if weights, activations or running sums near fp16's limit. ARM computes in fp16 by default."""
    peaks = {f"the weights of {layer.name}": _peak(*(x for _, x in layer.arrays)) for layer in layers if layer.arrays}
    names = [name for layer in layers for name in layer.outputs]
    for sample in samples:
        blobs = dict(zip(names, process.activations(sample, names), strict=True))
        for what, peak in _layer_peaks(layers, blobs):
            peaks[what] = max(peaks.get(what, 0), peak)
    risks = []
    for what, peak in peaks.items():
        limit = FP16_MAX if "sums" in what else FP16_MAX / FP16_MARGIN
        if peak > limit:
            risks.append(f"{what} reach {peak:.3g}")
    return [f"Near or past fp16's limit of 65504, which overflows on ARM: {'; '.join(risks[:5])}."] if risks else []


def _layer_peaks(layers: list[Layer], blobs: dict[str, np.ndarray]) -> Iterator[tuple[str, float]]:
    for layer in layers:
        if layer.type == "Split":
            continue
        output = blobs[layer.outputs[0]]
        yield f"the activations of {layer.name}", _peak(output)
        if layer.inputs:
            inputs = [np.abs(blobs[name], dtype=float) for name in layer.inputs]
            yield f"the sums inside {layer.name}", _accumulator_peak(layer, inputs, output)


def _accumulator_peak(layer: Layer, inputs: list[np.ndarray], output: np.ndarray) -> float:
    """Estimate how large a layer's running total can get, before terms cancel or it is divided by their count."""
    x = inputs[0]
    by_channel = x.reshape(len(x), -1)
    if layer.type in ("Convolution", "Convolution1D", "InnerProduct") and layer.arrays:
        weights = np.abs(layer.weights).reshape(layer.param(0), -1)
        terms = x.reshape(-1, weights.shape[1]).max(0) if layer.type == "InnerProduct" else by_channel.max(1)
        return _peak(weights.reshape(len(weights), len(terms), -1).sum(2) @ terms) / 2  # the terms of one sign
    if layer.type in ("MatMul", "Gemm") and (len(inputs) > 1 or layer.arrays):
        other = inputs[1] if len(inputs) > 1 else np.abs(layer.weights)
        return _peak(x.sum(-1)) * float(other.mean()) / 2
    if layer.type in NORMS:
        rows = x.reshape(-1, layer.param(0) or x.shape[-1]) if layer.type in ("LayerNorm", "RMSNorm") else by_channel
        return _peak(np.square(rows).sum(1))
    is_average_pool = layer.type.startswith("Pooling") and layer.param(0) == 1
    reduction = layer.param(0) if layer.type == "Reduction" else None
    if is_average_pool or reduction in SQUARING_REDUCTIONS + SUMMING_REDUCTIONS:
        power = 2 if reduction in SQUARING_REDUCTIONS else 1
        return _peak((by_channel**power).mean(1)) * x.size / output.size
    return 0.0


def _peak(*arrays: np.ndarray) -> float:
    return max(float(np.abs(array).max()) for array in arrays)
