"""Reading and writing ncnn's two files: the .param text, and the .bin with each layer's arrays in the same order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline.exporting.proof.job import ProofError
from pipeline.exporting.proof.target import ConvertedModel
from pipeline.runtime.backends.ncnn import arithmetic_options

MAGIC = "7767517"
DTYPE_TAGS = {"float32": 0, "float16": 0x01306B47, "int8": 0x000D4B38}
TAGGED, PLAIN = True, False  # whether an array starts with a tag. A plain one is always fp32
ArrayLayout = list[tuple[bool, int]]  # for each array: whether it is tagged, and its length


@dataclass
class Layer:
    type: str
    name: str
    inputs: list[str]
    outputs: list[str]
    params: dict[int, str]
    arrays: list[tuple[bool, np.ndarray]] = field(default_factory=list)

    @property
    def weights(self) -> np.ndarray:
        return self.arrays[0][1]

    def param(self, number: int, default: int = 0) -> int:
        return int(self.params.get(number, default))


def _gemm_layout(p: Callable[..., int]) -> ArrayLayout:
    m, n, k = p(7), p(8), p(9)
    c = {0: 1, 1: m, 2: m, 3: m * n, 4: n}.get(p(10), 0)
    return [(TAGGED, m * k * p(4)), (TAGGED, n * k * p(5)), (TAGGED, c * p(6))]


def _attention_layout(p: Callable[..., int]) -> ArrayLayout:
    size = p(0)
    projections = [(p(2), size), (size * p(3, size), size), (size * p(4, size), size), (p(2), p(2) // size)]
    return [entry for weights, biases in projections for entry in ((TAGGED, weights), (PLAIN, biases))]


CONVOLUTIONS = [
    f"{a}{b}{c}" for a in ("Convolution", "Deconvolution") for b in ("", "DepthWise") for c in ("", "1D", "3D")
]
# Each takes a layer's `param`, whose numbers are those of ncnn's own list of operators.
ARRAY_LAYOUTS: dict[str, Callable[[Callable[..., int]], ArrayLayout]] = {
    **dict.fromkeys(CONVOLUTIONS, lambda p: [(TAGGED, p(6)), (PLAIN, p(0) * p(5))]),
    "InnerProduct": lambda p: [(TAGGED, p(2)), (PLAIN, p(0) * p(1))],
    "Embed": lambda p: [(TAGGED, p(3)), (PLAIN, p(0) * p(2))],
    "Gemm": _gemm_layout,
    "MultiHeadAttention": _attention_layout,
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


def _array_layout(layer: Layer) -> ArrayLayout:
    has_weights_as_input = layer.type in CONVOLUTIONS and len(layer.inputs) != 1
    if has_weights_as_input or layer.type not in ARRAY_LAYOUTS:
        return []
    return [(tagged, count) for tagged, count in ARRAY_LAYOUTS[layer.type](layer.param) if count]


def read_layers(model: ConvertedModel) -> list[Layer]:
    """Return the layers of the .param, without their arrays."""
    try:
        magic, _counts, *lines = filter(None, map(str.split, model.files["param"].decode().splitlines()))
        if magic != [MAGIC]:
            raise ValueError
        return [_parse_layer(words) for words in lines]
    except ValueError:
        raise ProofError("conversion: the converter wrote a .param file that is not ncnn's") from None


def _parse_layer(words: list[str]) -> Layer:
    layer_type, name, num_inputs, num_outputs, *rest = words
    middle, end = int(num_inputs), int(num_inputs) + int(num_outputs)
    pairs = (word.partition("=") for word in rest[end:])
    params = {int(key): value for key, _, value in pairs if key.lstrip("-").isdecimal()}
    return Layer(layer_type, name, rest[:middle], rest[middle:end], params)


def read_layers_with_weights(model: ConvertedModel) -> list[Layer]:
    """Return an fp32 model's layers with their arrays. Refuses unless every byte of the .bin is accounted for."""
    layers, data = read_layers(model), model.files["bin"]
    offset = 0
    try:
        for layer in layers:
            for tagged, count in _array_layout(layer):
                if tagged:
                    if data[offset : offset + 4] != bytes(4):
                        raise ValueError
                    offset += 4
                layer.arrays.append((tagged, np.frombuffer(data, "<f4", count, offset)))
                offset += 4 * count
        if offset != len(data):
            raise ValueError
    except ValueError:
        unknown = sorted({layer.type for layer in layers} - ARRAY_LAYOUTS.keys())
        raise ProofError(
            f"one of these layers has weights in a layout that is not known here: {', '.join(unknown)}; use fp32"
        ) from None
    return layers


def weights_to_fp16(layers: list[Layer]) -> list[Layer]:
    with np.errstate(over="ignore"):  # an overflow becomes infinity, which the proof refuses
        return [
            replace(layer, arrays=[(tagged, x.astype("<f2") if tagged else x) for tagged, x in layer.arrays])
            for layer in layers
        ]


def serialise(layers: list[Layer], precision: str) -> ConvertedModel:
    lines = [MAGIC, f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
    chunks = []
    for layer in layers:
        head = f"{layer.type:<24} {layer.name:<24} {len(layer.inputs)} {len(layer.outputs)}"
        lines.append(" ".join([head, *layer.inputs, *layer.outputs, *(f"{k}={v}" for k, v in layer.params.items())]))
        for tagged, array in layer.arrays:
            tag = DTYPE_TAGS[array.dtype.name].to_bytes(4, "little") if tagged else b""
            chunks += [tag, array.tobytes(), bytes(-array.nbytes % 4)]
    return ncnn_model("\n".join(lines) + "\n", b"".join(chunks), precision)


def ncnn_model(param: str, weights: bytes, precision: str) -> ConvertedModel:
    """Return those two files with the options that ncnn must run them under."""
    options = arithmetic_options(fp16=precision == "fp16")
    options["use_bf16_storage"] = False
    options["use_winograd_convolution"] = precision != "int8"  # full-range weights overflow in its int8 kernels
    return ConvertedModel(precision, {"param": param.encode(), "bin": weights}, options)
