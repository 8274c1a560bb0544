"""int8 in ncnn's own format: q = clamp(round(x * scale), -127, 127), with a scale for each output channel."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from pipeline.exporting.proof.child import Child
from pipeline.exporting.targets.ncnn.layers import PLAIN, TAGGED, Layer
from pipeline.types import Arrays

# The parameter that gives the number of weight scales, and the value of parameter 8 that announces them.
QUANTISABLE = {"Convolution": (0, "2"), "ConvolutionDepthWise": (7, "1"), "InnerProduct": (0, "2")}
BINS = 2048


def quantisable(layers: list[Layer]) -> list[str]:
    """But for a layer that sums a softmax up: that is a box's edge in YOLO, which 8 bits would blur."""
    shares: set[str] = set()
    for layer in layers:
        if layer.kind == "Softmax" or (layer.kind in ("Reshape", "Permute", "Split") and layer.inputs[0] in shares):
            shares.update(layer.outputs)
    return [
        layer.name for layer in layers if layer.kind in QUANTISABLE and layer.arrays and layer.inputs[0] not in shares
    ]


def calibrate(layers: list[Layer], child: Child, samples: Sequence[Arrays]) -> dict[str, float]:
    """Each quantisable layer's input scale, from the activations of the fp32 model in ncnn itself."""
    names = quantisable(layers)
    chosen = [layer for layer in layers if layer.name in names]
    blobs = [layer.inputs[0] for layer in chosen]
    if not blobs:
        return {}
    peaks = np.max([[np.abs(blob).max() for blob in child.blobs(sample, blobs)] for sample in samples], 0).clip(1e-6)
    counts = np.zeros((len(blobs), BINS))
    for sample in samples:
        for number, blob in enumerate(child.blobs(sample, blobs)):
            bins = (np.abs(blob[blob != 0]) * (BINS / peaks[number])).astype(int)
            counts[number] += np.bincount(bins.clip(max=BINS - 1), minlength=BINS)
    return {layer.name: 127 / (_best_cut(row) * peak) for layer, row, peak in zip(chosen, counts, peaks, strict=True)}


def _best_cut(counts: np.ndarray) -> float:
    """The share of the peak to clip at, for the least squared error of rounding and clipping together."""
    values, cuts = (np.arange(BINS) + 0.5) / BINS, np.linspace(1, 0.05, 96)[:, None]
    errors = np.where(values > cuts, (values - cuts) ** 2, (cuts / 127) ** 2 / 12) @ counts
    return float(cuts[errors.argmin(), 0])


def weight_scales(layer: Layer) -> np.ndarray:
    peaks = np.abs(layer.arrays[0][1].reshape(layer(QUANTISABLE[layer.kind][0], 1), -1)).max(1)
    return (127 / np.where(peaks > 1e-20, peaks, 127)).astype("<f4")


def quantise(layers: list[Layer], scales: dict[str, float], names: Collection[str]) -> list[Layer]:
    """The model with those layers in int8. BatchNorm was folded into their weights by the converter."""

    def in_int8(layer: Layer) -> Layer:
        (_, weights), *bias = layer.arrays
        own = weight_scales(layer)
        rounded = (weights.reshape(len(own), -1) * own[:, None]).round().clip(-127, 127).astype(np.int8)
        arrays = [(TAGGED, rounded), *bias, (PLAIN, own), (PLAIN, np.array([scales[layer.name]], "<f4"))]
        return replace(layer, params=layer.params | {8: QUANTISABLE[layer.kind][1]}, arrays=arrays)

    return [in_int8(layer) if layer.name in names else layer for layer in layers]


def calibration_table(layers: list[Layer], scales: dict[str, float], names: Collection[str]) -> str:
    """The same scales as ncnn2int8 reads them. It leaves the layers that aren't listed in floating point."""
    chosen = [layer for layer in layers if layer.name in names]
    weights = [f"{layer.name}_param_0 {' '.join(f'{scale:f}' for scale in weight_scales(layer))}" for layer in chosen]
    return "".join(f"{line} \n" for line in [*weights, *(f"{layer.name} {scales[layer.name]:f}" for layer in chosen)])
