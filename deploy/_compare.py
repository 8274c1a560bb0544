"""Comparing outputs, and finding the layer where a converted model goes wrong."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from pipeline._export import Inputs, Refusal

from ._child import Child
from ._ncnn import Layer
from ._routes import run_onnx

Outputs = Sequence[Sequence[np.ndarray]]  # for each sample
FP16_WORRY = 65504 / 4
REMEDIES = {
    "pool": "avg_pool2d(ceil_mode=True) converts wrongly; pad the input and leave ceil_mode off",
    "reduc": "a sum or mean over one axis can convert to nothing; use a 1x1 convolution, or reduce two axes",
    "interp": "antialiased and nearest-exact resizing convert wrongly; use plain nearest or bilinear",
    **dict.fromkeys(
        ("argmax", "where", "nonmax", "nms", "amax", "topk", "sort", "gather", "nonzero"),
        "ncnn has no such operation; return the raw tensor and do this step after the network",
    ),
    "slice": "slices with a step don't convert; use a strided convolution or pixel_unshuffle",
}


def relative_error(found: np.ndarray, wanted: np.ndarray) -> float:
    wanted = wanted.astype(np.float64).ravel()
    return float(np.linalg.norm(found.ravel() - wanted) / max(float(np.linalg.norm(wanted)), 1e-12))


def compare(stage: str, found: Outputs, wanted: Outputs, names: Sequence[str], limit: float) -> dict[str, float]:
    """Each output's relative L2 error over all the samples. Refused where a shape differs or the limit is passed."""
    errors = {}
    for number, name in enumerate(names):
        ours, theirs = ([sample[number] for sample in outputs] for outputs in (found, wanted))
        if ours[0].squeeze().shape != theirs[0].squeeze().shape:
            raise Refusal(f"{stage}: output {name} has the shape {ours[0].shape}, but PyTorch's is {theirs[0].shape}")
        if not all(np.isfinite(array).all() for array in ours):
            raise Refusal(f"{stage}: output {name} is not finite")
        errors[name] = relative_error(np.stack(ours), np.stack(theirs))
        if not errors[name] <= limit:
            raise Refusal(
                f"{stage}: output {name} differs from PyTorch's by {errors[name]:.2g} (relative L2; limit {limit:g})"
            )
    return errors


def remedy(text: str) -> str:
    return next((f" Known cause: {advice}." for word, advice in REMEDIES.items() if word in text.lower()), "")


def first_wrong_layer(source: Path, layers: list[Layer], child: Child, sample: Inputs) -> str:
    """The converter keeps no names, so blobs are matched with the ONNX graph's tensors by their values."""
    model = onnx.load(source)
    del model.graph.output[:]
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output if name
    )
    working = [layer for layer in layers if layer.kind not in ("Input", "Split", "MemoryData")]
    try:
        tensors = [
            np.sort(t, None)
            for t in run_onnx(model.SerializeToString(), [child.arrays(sample)])[0]
            if isinstance(t, np.ndarray)
        ]
        blobs = child.blobs(sample, [layer.outputs[0] for layer in working])
    except Refusal:
        return ""
    right = {
        layer.name
        for layer, blob in zip(working, (np.sort(blob, None) for blob in blobs), strict=True)
        if any(tensor.size == blob.size and relative_error(blob, tensor) < 1e-4 for tensor in tensors)
    }
    # A layer that the converter added has no twin either, but then a layer after it is right again.
    feeds_right: set[str] = set()
    for layer in reversed(layers):
        if layer.name in right or feeds_right.intersection(layer.outputs):
            feeds_right.update(layer.inputs)
            right.add(layer.name)
    wrong = next((layer for layer in working if layer.name not in right), None)
    return f" The results first part at the layer {wrong.name} ({wrong.kind}).{remedy(wrong.kind)}" if wrong else ""


def fp16_worries(layers: list[Layer], child: Child, samples: Sequence[Inputs]) -> list[str]:
    """ARM computes in fp16 by default, whatever the file's precision."""
    peaks = {
        f"the weights of {layer.name}": max(np.abs(a).max() for _, a in layer.arrays)
        for layer in layers
        if layer.arrays
    }
    working = [layer for layer in layers if layer.kind != "Split"]
    for sample in samples:
        for layer, blob in zip(working, child.blobs(sample, [layer.outputs[0] for layer in working]), strict=True):
            what = f"the activations of {layer.name}"
            peaks[what] = max(peaks.get(what, 0), np.abs(blob).max())
    near = [f"{what} reach {peak:.3g}" for what, peak in peaks.items() if peak > FP16_WORRY]
    return [f"Near or past fp16's limit of 65504, which overflows on ARM: {'; '.join(near[:5])}."] if near else []
