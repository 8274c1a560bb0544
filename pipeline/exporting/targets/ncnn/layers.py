"""ncnn's two files: the .param text, and the .bin with each layer's arrays in the same order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline.exporting.proof.job import Refusal

MAGIC = "7767517"
TAGS = {"float32": 0, "float16": 0x01306B47, "int8": 0x000D4B38}
TAGGED, PLAIN = True, False
Layout = list[tuple[bool, int]]  # for each array: whether it starts with a tag, and its length


@dataclass
class Layer:
    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    params: dict[int, str]
    arrays: list[tuple[bool, np.ndarray]] = field(default_factory=list)

    def __call__(self, number: int, default: int = 0) -> int:
        return int(self.params.get(number, default))


def _gemm(p: Layer) -> Layout:
    m, n, k = p(7), p(8), p(9)
    c = {0: 1, 1: m, 2: m, 3: m * n, 4: n}.get(p(10), 0)
    return [(TAGGED, m * k * p(4)), (TAGGED, n * k * p(5)), (TAGGED, c * p(6))]


def _attention(p: Layer) -> Layout:
    size = p(0)
    projections = [(p(2), size), (size * p(3, size), size), (size * p(4, size), size), (p(2), p(2) // size)]
    return [entry for weights, biases in projections for entry in ((TAGGED, weights), (PLAIN, biases))]


CONVOLUTIONS = [
    f"{a}{b}{c}" for a in ("Convolution", "Deconvolution") for b in ("", "DepthWise") for c in ("", "1D", "3D")
]
LAYOUTS: dict[str, Callable[[Layer], Layout]] = {
    **dict.fromkeys(CONVOLUTIONS, lambda p: [(TAGGED, p(6)), (PLAIN, p(0) * p(5))] * (len(p.inputs) == 1)),
    "InnerProduct": lambda p: [(TAGGED, p(2)), (PLAIN, p(0) * p(1))],
    "Embed": lambda p: [(TAGGED, p(3)), (PLAIN, p(0) * p(2))],
    "Gemm": _gemm,
    "MultiHeadAttention": _attention,
    "BatchNorm": lambda p: [(PLAIN, p(0))] * 4,
    "LayerNorm": lambda p: [(PLAIN, p(0) * p(2, 1))] * 2,
    "InstanceNorm": lambda p: [(PLAIN, p(0) * p(2, 1))] * 2,
    "GroupNorm": lambda p: [(PLAIN, p(1) * p(3, 1))] * 2,
    "RMSNorm": lambda p: [(PLAIN, p(0) * p(2, 1))],
    "Normalize": lambda p: [(PLAIN, p(3))],
    "Scale": lambda p: [(PLAIN, max(p(0), 0))] * (1 + p(1)),
    "Bias": lambda p: [(PLAIN, p(0))],
    "PReLU": lambda p: [(PLAIN, p(0))],
    "Padding": lambda p: [(PLAIN, p(6))],
    "MemoryData": lambda p: [(p(21, 1) == 0, math.prod(p(side) or 1 for side in (0, 1, 2, 11)))],
}


def parse_param(text: str) -> list[Layer]:
    try:
        magic, _, *lines = filter(None, map(str.split, text.splitlines()))
        layers = []
        for kind, name, inputs, outputs, *rest in lines:
            middle, end = int(inputs), int(inputs) + int(outputs)
            params = {
                int(key): value
                for key, _, value in (word.partition("=") for word in rest[end:])
                if key.lstrip("-").isdecimal()
            }
            layers.append(Layer(kind, name, rest[:middle], rest[middle:end], params))
    except ValueError:
        magic = []
    if magic != [MAGIC]:
        raise Refusal("conversion: the converter wrote a .param file that is not ncnn's")
    return layers


def with_weights(layers: list[Layer], data: bytes) -> list[Layer]:
    """The layers with their arrays, in fp32. Refused unless every byte is accounted for."""
    filled, offset = [], 0
    try:
        for layer in layers:
            arrays = []
            for tagged, count in LAYOUTS[layer.kind](layer) if layer.kind in LAYOUTS else []:
                if count:
                    if tagged and data[offset : offset + 4] != bytes(4):
                        raise ValueError
                    arrays.append((tagged, np.frombuffer(data, "<f4", count, offset + 4 * tagged)))
                    offset += 4 * (count + tagged)
            filled.append(replace(layer, arrays=arrays))
    except ValueError:
        offset = -1
    if offset != len(data):
        unknown = sorted({layer.kind for layer in layers} - LAYOUTS.keys())
        raise Refusal(
            f"one of these layers has weights in a layout that is not known here: {', '.join(unknown)}; use fp32"
        )
    return filled


def to_fp16(layers: list[Layer]) -> list[Layer]:
    with np.errstate(over="ignore"):  # an overflow becomes infinity, which the proof refuses
        return [
            replace(layer, arrays=[(tag, a.astype("<f2") if tag else a) for tag, a in layer.arrays]) for layer in layers
        ]


def serialise(layers: list[Layer]) -> tuple[str, bytes]:
    lines, chunks = [MAGIC, f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"], []
    for layer in layers:
        head = f"{layer.kind:<24} {layer.name:<24} {len(layer.inputs)} {len(layer.outputs)}"
        lines.append(" ".join([head, *layer.inputs, *layer.outputs, *(f"{k}={v}" for k, v in layer.params.items())]))
        for tagged, array in layer.arrays:
            tag = TAGS[array.dtype.name].to_bytes(4, "little") if tagged else b""
            chunks += [tag, array.tobytes(), bytes(-array.nbytes % 4)]
    return "\n".join(lines) + "\n", b"".join(chunks)
