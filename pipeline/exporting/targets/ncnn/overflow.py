"""Where a model would overflow on ARM, which computes in fp16 by default, whatever the file's precision."""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.exporting.proof.child import Child
from pipeline.exporting.targets.ncnn.layers import Layer
from pipeline.types import Arrays

FP16_MAX = 65504
MARGIN = 4  # other inputs may give larger values than the few that are tried
NORMS = ("LayerNorm", "InstanceNorm", "GroupNorm", "RMSNorm", "Normalize")
SQUARING_REDUCTIONS, SUMMING_REDUCTIONS = (2, 8), (0, 1, 3, 7, 9)  # by their operation's number


def fp16_worries(layers: list[Layer], child: Child, samples: Sequence[Arrays]) -> list[str]:
    peaks = {f"the weights of {layer.name}": _peak(*(a for _, a in layer.arrays)) for layer in layers if layer.arrays}
    names = [name for layer in layers for name in layer.outputs]
    for sample in samples:
        for what, peak in _peaks(layers, dict(zip(names, child.blobs(sample, names), strict=True))):
            peaks[what] = max(peaks.get(what, 0), peak)
    near = [
        f"{what} reach {peak:.3g}"
        for what, peak in peaks.items()
        if peak > FP16_MAX / (1 if "sums" in what else MARGIN)
    ]
    return [f"Near or past fp16's limit of 65504, which overflows on ARM: {'; '.join(near[:5])}."] if near else []


def _peaks(layers: list[Layer], blobs: dict[str, np.ndarray]) -> Iterator[tuple[str, float]]:
    for layer in (layer for layer in layers if layer.kind != "Split"):
        yield f"the activations of {layer.name}", _peak(blobs[layer.outputs[0]])
        if layer.inputs:
            inputs = [np.abs(blobs[name], dtype=float) for name in layer.inputs]
            yield f"the sums inside {layer.name}", _largest_sum(layer, inputs, blobs[layer.outputs[0]])


def _largest_sum(layer: Layer, inputs: list[np.ndarray], output: np.ndarray) -> float:
    """About how large a layer's running total can get, before terms cancel or it is divided by their count."""
    x = inputs[0]
    by_channel = x.reshape(len(x), -1)
    if layer.kind in ("Convolution", "Convolution1D", "InnerProduct") and layer.arrays:
        weights = np.abs(layer.arrays[0][1]).reshape(layer(0), -1)
        terms = x.reshape(-1, weights.shape[1]).max(0) if layer.kind == "InnerProduct" else by_channel.max(1)
        return _peak(weights.reshape(layer(0), len(terms), -1).sum(2) @ terms) / 2  # the terms of one sign
    if layer.kind in ("MatMul", "Gemm"):
        other = inputs[1] if len(inputs) > 1 else np.abs(layer.arrays[0][1]) if layer.arrays else np.zeros(1)
        return _peak(x.sum(-1)) * float(other.mean()) / 2
    if layer.kind in NORMS:
        rows = x.reshape(-1, layer(0) or x.shape[-1]) if layer.kind in ("LayerNorm", "RMSNorm") else by_channel
        return _peak(np.square(rows).sum(1))
    averages = layer.kind.startswith("Pooling") and layer(0) == 1
    if averages or (layer.kind == "Reduction" and layer(0) in SQUARING_REDUCTIONS + SUMMING_REDUCTIONS):
        power = 2 if layer.kind == "Reduction" and layer(0) in SQUARING_REDUCTIONS else 1
        return _peak((by_channel**power).mean(1)) * x.size / output.size
    return 0.0


def _peak(*arrays: np.ndarray) -> float:
    return max(float(np.abs(array).max()) for array in arrays)
