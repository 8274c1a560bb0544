"""Where a model would overflow on ARM, which computes in fp16 by default, whatever the file's precision."""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.targets.ncnn.model_files import Layer
from pipeline.types import Arrays

FP16_MAX = 65504
MARGIN = 4  # other inputs may give larger values than the few that are tried
NORMS = ("LayerNorm", "InstanceNorm", "GroupNorm", "RMSNorm", "Normalize")
SQUARING_REDUCTIONS, SUMMING_REDUCTIONS = (2, 8), (0, 1, 3, 7, 9)  # by their operation's number


def overflow_warnings(layers: list[Layer], process: BundleProcess, samples: Sequence[Arrays]) -> list[str]:
    """Return a warning if weights, activations or running sums come near fp16's limit."""
    peaks = {f"the weights of {layer.name}": _peak(*(x for _, x in layer.arrays)) for layer in layers if layer.arrays}
    names = [name for layer in layers for name in layer.outputs]
    for sample in samples:
        blobs = dict(zip(names, process.activations(sample, names), strict=True))
        for what, peak in _layer_peaks(layers, blobs):
            peaks[what] = max(peaks.get(what, 0), peak)
    risks = []
    for what, peak in peaks.items():
        limit = FP16_MAX if "sums" in what else FP16_MAX / MARGIN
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
