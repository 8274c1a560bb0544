"""int8 in ncnn's own format: q = clamp(round(x * scale), -127, 127), with a weight scale for each output channel.

No wheel has ncnn's quantisation tools, so the scales are measured and the files are written here.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.proof.target import ConvertedModel, Quantiser
from pipeline.exporting.targets.ncnn.model_files import PLAIN, TAGGED, Layer, serialise
from pipeline.types import Arrays

# The parameter that gives the number of weight scales, and the value of parameter 8 that announces them.
QUANTISABLE = {"Convolution": (0, "2"), "ConvolutionDepthWise": (7, "1"), "InnerProduct": (0, "2")}
HISTOGRAM_BINS = 2048


class NcnnQuantiser(Quantiser):
    """ncnn rounds only a layer's input, so the last layers lose no more than others, and none starts as a float."""

    def __init__(self, graph: list[Layer], process: BundleProcess, samples: Sequence[Arrays]) -> None:
        self.graph = graph
        self.input_scales = calibrate_input_scales(_quantisable_layers(graph), process, samples)
        self.layers = list(self.input_scales)

    def quantise(self, layers: Collection[str]) -> ConvertedModel:
        model = serialise(quantise_layers(self.graph, self.input_scales, layers), "int8")
        return replace(model, extras={"table": self._calibration_table(layers).encode()})

    def _calibration_table(self, names: Collection[str]) -> str:
        """Return the scales as ncnn2int8 reads them. It leaves the layers that aren't listed in floating point."""
        layers = [layer for layer in self.graph if layer.name in names]
        rows = [(f"{layer.name}_param_0", _weight_scales(layer).tolist()) for layer in layers]
        rows += [(layer.name, [self.input_scales[layer.name]]) for layer in layers]
        return "".join(f"{name} {' '.join(f'{scale:f}' for scale in scales)} \n" for name, scales in rows)


def _quantisable_layers(layers: list[Layer]) -> list[Layer]:
    """Return the layers that have an int8 form, but for one that sums a softmax up: 8 bits would blur YOLO's DFL."""
    softmaxes: set[str] = set()
    for layer in layers:
        if layer.type == "Softmax" or (layer.type in ("Reshape", "Permute", "Split") and layer.inputs[0] in softmaxes):
            softmaxes.update(layer.outputs)
    return [
        layer for layer in layers if layer.type in QUANTISABLE and layer.arrays and layer.inputs[0] not in softmaxes
    ]


def calibrate_input_scales(layers: list[Layer], process: BundleProcess, samples: Sequence[Arrays]) -> dict[str, float]:
    """Return each layer's input scale, from a histogram of the fp32 model's activations in ncnn itself."""
    if not layers:
        return {}
    blobs = [layer.inputs[0] for layer in layers]
    sample_peaks = [[np.abs(x).max() for x in process.activations(sample, blobs)] for sample in samples]
    peaks = np.max(sample_peaks, 0).clip(1e-6)
    histograms = np.zeros((len(blobs), HISTOGRAM_BINS))
    for sample in samples:
        for index, activation in enumerate(process.activations(sample, blobs)):
            bins = (np.abs(activation[activation != 0]) * (HISTOGRAM_BINS / peaks[index])).astype(int)
            histograms[index] += np.bincount(bins.clip(max=HISTOGRAM_BINS - 1), minlength=HISTOGRAM_BINS)
    return {layer.name: 127 / (_mse_threshold(histograms[n]) * peaks[n]) for n, layer in enumerate(layers)}


def _mse_threshold(histogram: np.ndarray) -> float:
    """Return the share of the peak to clip at, for the least squared error of rounding and clipping together."""
    values = (np.arange(HISTOGRAM_BINS) + 0.5) / HISTOGRAM_BINS
    thresholds = np.linspace(1, 0.05, 96)[:, None]
    errors = np.where(values > thresholds, (values - thresholds) ** 2, (thresholds / 127) ** 2 / 12) @ histogram
    return float(thresholds[errors.argmin(), 0])


def _weight_scales(layer: Layer) -> np.ndarray:
    count = layer.param(QUANTISABLE[layer.type][0], 1)
    peaks = np.abs(layer.weights.reshape(count, -1)).max(1)
    return (127 / np.where(peaks > 1e-20, peaks, 127)).astype("<f4")


def quantise_layers(layers: list[Layer], input_scales: dict[str, float], names: Collection[str]) -> list[Layer]:
    """Return the layers, with those named in int8. The converter has folded BatchNorm into their weights."""

    def to_int8(layer: Layer) -> Layer:
        scales = _weight_scales(layer)
        weights = (layer.weights.reshape(len(scales), -1) * scales[:, None]).round().clip(-127, 127).astype(np.int8)
        bias = layer.arrays[1:]
        arrays = [(TAGGED, weights), *bias, (PLAIN, scales), (PLAIN, np.array([input_scales[layer.name]], "<f4"))]
        return replace(layer, params=layer.params | {8: QUANTISABLE[layer.type][1]}, arrays=arrays)

    return [to_int8(layer) if layer.name in names else layer for layer in layers]
