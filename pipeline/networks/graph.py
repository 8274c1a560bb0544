"""A convolutional network that is given as a list of layers, so that a config can hold it and no code comes with it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.networks.blocks import DepthwiseConv

FILTER_NORM = 2.0  # before a BatchNorm it changes no answer, but it sets how far a step turns the filter


class Layer(NamedTuple):
    """Tensors are numbered: 0 is the image, and n is what the nth layer gives."""

    op: str
    inputs: Sequence[int]
    args: Sequence[Any] = ()


class ConvNorm(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, kernel: int, stride: int, pad: int, groups: int) -> None:
        super().__init__()
        kind = DepthwiseConv if groups == in_channels > 1 else nn.Conv2d
        self.conv = kind(in_channels, out_channels, kernel, stride, pad, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)

    @torch.no_grad()
    def unfold(self, weight: Tensor, bias: Tensor) -> None:
        """Become the convolution with that weight and bias, into which an exporter has folded a BatchNorm."""
        scale = weight.flatten(1).norm(dim=1).clamp(min=1e-8) / FILTER_NORM
        self.conv.weight.copy_(weight / scale[:, None, None, None])
        self.norm.reset_running_stats()
        self.norm.weight.copy_(scale * (1 + self.norm.eps) ** 0.5)
        self.norm.bias.copy_(bias)

    @torch.no_grad()
    def set_statistics(self, mean: Tensor, variance: Tensor) -> None:
        """Give the BatchNorm those running statistics, with the weight and bias that keep its answers the same."""
        norm: Any = self.norm
        slope = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias += (mean - norm.running_mean) * slope
        norm.weight.copy_(slope * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)


# Each takes a layer's inputs, and then its args. None depends on the batch or on the image's size.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Concat": lambda *parts: torch.cat(parts, 1),
    "Flatten": lambda x, *dims: x.reshape(x.shape[0], *dims, x.shape[2] * x.shape[3]),
    "HardSwish": F.hardswish,
    "LeakyRelu": F.leaky_relu,
    "MatMul": torch.matmul,
    "MaxPool": F.max_pool2d,
    "Mul": torch.mul,
    "PixelUnshuffle": F.pixel_unshuffle,
    "Relu": F.relu,
    "Resize": lambda x, scale: F.interpolate(x, scale_factor=float(scale)),
    "Sigmoid": torch.sigmoid,
    "SiLU": F.silu,
    "Slice": lambda x, axis, start, end: x[(slice(None),) * axis + (slice(start, end),)],
    "Softmax": lambda x: x.softmax(-1),
    "Transpose": torch.permute,
    "Unflatten": lambda x, like, channels: x.reshape(x.shape[0], channels, *like.shape[2:]),
}


def upstream(layers: Sequence[Layer], outputs: Sequence[int], source: int = 0) -> set[int]:
    """Return the tensors that are computed on the way from the source to those outputs."""
    needed = set(outputs)
    for number in range(max(outputs), source, -1):
        if number in needed:
            needed.update(layers[number - 1].inputs)
    return needed - {source}


class Graph(nn.Module):
    """The part of a network that leads from one tensor to some others."""

    def __init__(self, layers: Sequence[Layer], outputs: Sequence[int], source: int = 0) -> None:
        super().__init__()
        self.source, self.outputs = source, list(outputs)
        self.layers = {number: layers[number - 1] for number in sorted(upstream(layers, outputs, source))}
        convs = {str(number): ConvNorm(*layer.args) for number, layer in self.layers.items() if layer.op == "Conv"}
        self.convs = nn.ModuleDict(convs)

    def forward(self, x: Tensor) -> list[Tensor]:
        tensors = {self.source: x}
        for number, (op, inputs, args) in self.layers.items():
            values = [tensors[name] for name in inputs]
            tensors[number] = self.convs[str(number)](*values) if op == "Conv" else FUNCTIONS[op](*values, *args)
        return [tensors[number] for number in self.outputs]


@contextmanager
def calibrating_norms(model: nn.Module) -> Iterator[None]:
    """Measure what each ConvNorm's filters give while the model runs, and then make that their statistics.

    Training normalises by each batch's own statistics, so it would otherwise begin with quite another function.
    """
    moments: defaultdict[nn.Module, list[Tensor]] = defaultdict(list)

    def measure(conv: nn.Module, _inputs: object, output: Tensor) -> None:
        moments[conv].append(torch.stack(torch.var_mean(output.float(), (0, 2, 3), correction=0)))

    blocks = [module for module in model.modules() if isinstance(module, ConvNorm)]
    hooks = [block.conv.register_forward_hook(measure) for block in blocks]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
    for block in blocks:
        if block.conv in moments:
            variances, means = torch.stack(moments[block.conv], 1)
            block.set_statistics(means.mean(0), variances.mean(0) + means.var(0, correction=0))
