"""A detector of the YOLO family that was rebuilt from its ONNX file, with heads that give our own detector's maps."""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pipeline.errors import UsageError
from pipeline.networks.blocks import Fp32Conv
from pipeline.networks.graph import FUNCTIONS, Graph, Layer
from pipeline.networks.pretrained import common_class_rows

VERSION = 1  # of MODEL.GRAPH
MAX_LOG_SIZE = 8.0  # in strides; it keeps the exponential finite in fp16
LOGIT_STD = 0.01  # of the weights of a new class that an objectness has started for


class Feature(NamedTuple):
    tensor: int
    channels: int


class HeadSpec(NamedTuple):
    """What predicts one map: a level of the pyramid, or one of its anchors."""

    stride: int
    level: Feature  # where its towers part
    box: Feature  # what the last convolutions read
    classes: Feature
    coding: str  # of the box. offsets: YOLOX's; anchor: YOLOv5's; bins: that of YOLOv8 and its successors
    sizes: Sequence[float] = ()  # the anchor's width and height in strides, or the number of bins


class YoloArchitecture(NamedTuple):
    layers: Sequence[Layer]
    fine: Feature  # at stride 4, for masks
    heads: Sequence[HeadSpec]

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **self._asdict()}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "YoloArchitecture":
        try:
            parts = json.loads(text)
            if parts["version"] > VERSION:
                raise UsageError(f"MODEL.GRAPH has the newer format {parts['version']}; upgrade edgepipe to open it")
            layers = [Layer(*layer) for layer in parts["layers"]]
            heads = [
                HeadSpec(stride, Feature(*level), Feature(*box), Feature(*classes), coding, sizes)
                for stride, level, box, classes, coding, sizes in parts["heads"]
            ]
            if {layer.op for layer in layers} <= {"Conv", *FUNCTIONS}:
                return cls(layers, Feature(*parts["fine"]), heads)
        except (ValueError, LookupError, TypeError):
            pass
        raise UsageError("MODEL.GRAPH is damaged; leave it out, and give the ONNX file as --weights")


class YoloHead(nn.Module):
    """For each cell, the distances to its box's left, top, right and bottom in strides, then the class logits."""

    def __init__(self, layers: Sequence[Layer], spec: HeadSpec, num_classes: int) -> None:
        super().__init__()
        self.spec = spec
        self.towers = Graph(layers, [spec.box.tensor, spec.classes.tensor], spec.level.tensor)
        bins = int(spec.sizes[0]) if spec.coding == "bins" else 1
        self.box = Fp32Conv(spec.box.channels, 4 * bins)
        self.objectness = None if spec.coding == "bins" else Fp32Conv(spec.box.channels, 1)
        self.out = Fp32Conv(spec.classes.channels, num_classes)
        self.anchor: Tensor
        self.register_buffer("anchor", torch.tensor(spec.sizes).float().view(1, -1, 1, 1), persistent=False)
        self.bins: Tensor
        self.register_buffer("bins", torch.arange(bins).float().view(1, -1, 1, 1), persistent=False)

    def forward(self, level: Tensor) -> Tensor:
        box_features, class_features = self.towers(level)
        with torch.autocast(level.device.type, enabled=False):
            logits = self.out(class_features)
            if self.objectness:
                logits = _logit_of_product(self.objectness(box_features), logits)
            return torch.cat([*self._distances(self.box(box_features)), logits], 1)

    def _distances(self, coded: Tensor) -> list[Tensor]:
        if self.spec.coding == "bins":  # each distance is the mean of a distribution, unless it has just one bin
            bins = self.bins.shape[1]
            return [F.conv2d(side.softmax(1), self.bins) for side in coded.split(bins, 1)] if bins > 1 else [coded]
        if self.spec.coding == "anchor":
            doubled = coded.sigmoid() * 2
            offset, size = doubled[:, :2] - 1, doubled[:, 2:] * doubled[:, 2:] * self.anchor
        else:
            offset, size = coded[:, :2] - 0.5, coded[:, 2:].clamp(max=MAX_LOG_SIZE).exp()
        return [size * 0.5 - offset, size * 0.5 + offset]

    def new_class_rows(self, old_rows: Tensor, count: int) -> Tensor:
        """Return the weights or the biases of `out` for that many classes which the file doesn't know."""
        if not self.objectness:
            return common_class_rows(old_rows, count)
        if old_rows.ndim == 1:  # whatever is an object is about equally likely to be of each class
            return torch.full([count], -math.log(max(count - 1, 0.1)))
        return LOGIT_STD * torch.randn(count, *old_rows.shape[1:])


def _logit_of_product(first: Tensor, second: Tensor) -> Tensor:
    """Return the logit of sigmoid(first) * sigmoid(second), in steps that neither overflow nor round to 0."""
    return first - _softplus(_softplus(first) - second)


def _softplus(x: Tensor) -> Tensor:
    return F.relu(x) + (1 + (-x.abs()).exp()).log()  # torch's own is exported with a Where, which ncnn lacks
