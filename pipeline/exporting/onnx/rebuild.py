"""Rebuilding a YOLO detector in torch from its ONNX file, so that it can be trained.

The graph is kept up to its last convolutions. What each of those means is found by trying every meaning that its shape
allows, until a head gives the file's own table. So the tail, which each exporter writes in its own way, is never read.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from onnx import ModelProto, NodeProto
from torch import Tensor, nn

from pipeline.errors import UsageError
from pipeline.exporting.onnx.external import ExternalOnnxModel
from pipeline.exporting.onnx.graphs import op_types, upstream_nodes
from pipeline.exporting.onnx.layers import FAMILIES, LayerReader
from pipeline.exporting.onnx.layouts import YOLOV5_ANCHORS
from pipeline.networks.graph import Graph, upstream
from pipeline.networks.yolo import Feature, HeadSpec, YoloArchitecture, YoloHead

PROBE_SIZE = [320, 384]  # for a file whose axes are dynamic
FINE_STRIDE = 4
BOX_TOLERANCE, SCORE_TOLERANCE = {"rtol": 1e-2, "atol": 0.1}, {"rtol": 1e-2, "atol": 1e-5}

Rows = tuple[np.ndarray, np.ndarray]  # a last convolution's weight and bias, or some of their rows
HeadGuess = tuple[HeadSpec, dict[str, Rows]]  # the rows by their layer's name in a YoloHead


class RebuiltDetector(NamedTuple):
    architecture: YoloArchitecture
    weights: dict[str, Tensor]  # as an FpnModel names them
    num_classes: int
    preprocessing: dict[str, object]  # as keys of PIPELINE.DATA


def rebuild_detector(file: ExternalOnnxModel) -> RebuiltDetector:
    """Return the detector in torch, once it has given the file's own answers."""
    if file.description:
        raise UsageError(f"{file.path} is an export of edgepipe's; to train further, give its run as --weights")
    if [shape[1:2] for shape in file.input_shapes] not in ([[3]], [[0]]):
        raise UsageError(f"{file.path} doesn't take one colour image as (batch, 3, height, width). {FAMILIES}")
    if file.task == "rotated":
        raise UsageError(f"{file.path} gives rotated boxes; --task rotated starts from a detector of upright ones")
    if rounding := sorted(op for op in op_types(file.model) if "Quantize" in op):
        raise UsageError(f"{file.path} is quantised, by the operator {rounding[0]}; give the file in floating point")
    file.make_static([[3, *(file.image_size or PROBE_SIZE)]], for_decoder=True)
    reader = LayerReader(file.model, file.path)
    last_convs = _find_last_convs(file.model, reader)
    reader.read(upstream_nodes(file.model, [conv.input[0] for conv in last_convs] or file.output_names))

    num_classes, keys = file.convert_layout("boxes", len(file.classes))
    preprocessing: dict[str, object] = {"MEAN": [0.0] * 3, "STD": [1.0] * 3, "COLOR_ORDER": "RGB"}
    preprocessing |= {name: keys.get(f"PIPELINE.DATA.{name}", value) for name, value in preprocessing.items()}
    image = np.random.default_rng(0).random(file.input_shapes[0][1:], np.float32)
    image /= np.array(preprocessing["STD"], np.float32)[:, None, None]
    table = file.run([image])[0][0]
    if table.ndim != 2 or not last_convs:
        raise UsageError(f"{file.path} gives {tuple(table.shape)}, which is no detector's table. {FAMILIES}")
    num_classes = num_classes or len(file.classes) or len(table) - 4

    heads = _HeadFinder(reader, torch.from_numpy(image)[None], num_classes, file.path).find(last_convs, table)
    specs = [head.spec for head in heads]
    levels = [spec.level.tensor for spec in specs]
    body = upstream(reader.layers, levels)
    maps = [name for name, number in reader.numbers.items() if number in body and reader.stride(name) == FINE_STRIDE]
    if not maps:
        raise UsageError(f"{file.path} has no features at a stride of {FINE_STRIDE}. {FAMILIES}")
    architecture = YoloArchitecture(reader.layers, _feature(reader, maps[-1]), specs)
    backbone = _unfolded(Graph(reader.layers, levels), reader)
    weights = nn.ModuleDict({"backbone": backbone, "heads": nn.ModuleList(heads)}).state_dict()
    return RebuiltDetector(architecture, weights, num_classes, preprocessing)


def _find_last_convs(model: ModelProto, reader: LayerReader) -> list[NodeProto]:
    """Return the convolutions of maps that no other follows on the way to the first output."""
    nodes = upstream_nodes(model, [model.graph.output[0].name])
    convs = [node for node in nodes if node.op_type == "Conv" and reader.stride(node.input[0])]
    # YOLOv8 takes the mean of its bins with a convolution, which belongs to the tail.
    convs = [conv for conv in convs if not _is_counting(reader.constants.get(conv.input[1], np.ones(1)))]
    inner = upstream_nodes(model, [name for conv in convs for name in conv.input]) if convs else []
    feeding = {node.output[0] for node in inner}
    return [conv for conv in convs if conv.output[0] not in feeding]


def _is_counting(weight: np.ndarray) -> bool:
    return np.array_equal(weight.ravel(), np.arange(weight.size))


def _feature(reader: LayerReader, name: str) -> Feature:
    return Feature(reader.numbers[name], reader.shapes[name][1])


def _unfolded(graph: Graph, reader: LayerReader) -> Graph:
    for number, conv in graph.convs.items():
        conv.unfold(*map(torch.tensor, reader.convs[int(number)]))  # type: ignore[operator]
    return graph.eval()


class _HeadFinder:
    def __init__(self, reader: LayerReader, image: Tensor, num_classes: int, path: Path) -> None:
        self.reader, self.image, self.num_classes, self.path = reader, image, num_classes, path
        self.names = {number: name for name, number in reader.numbers.items()}
        self.features: dict[int, Tensor] = {}  # which a level's guesses share

    @torch.no_grad()
    def find(self, last_convs: Sequence[NodeProto], table: np.ndarray) -> list[YoloHead]:
        """Return the heads whose maps make up the table of (4 + classes, cells), which has the finest level first."""
        heads, rest = [], torch.from_numpy(table[: 4 + self.num_classes])
        for stride in sorted({self.reader.stride(conv.input[0]) for conv in last_convs}):
            convs = [conv for conv in last_convs if self.reader.stride(conv.input[0]) == stride]
            cells = self.image[0, 0].numel() // stride**2
            for guesses in self._guess(convs, stride):
                level = [self._verify(*guess, part) for guess, part in zip(guesses, rest.split(cells, 1), strict=False)]
                if len(level) == len(guesses) and all(level):
                    break
            else:
                raise UsageError(f"the head of {self.path} at stride {stride} is none that we can train. {FAMILIES}")
            heads += [head for head in level if head]
            rest = rest[:, cells * len(level) :]
        return heads

    def _guess(self, convs: Sequence[NodeProto], stride: int) -> Iterator[list[HeadGuess]]:
        """Yield each way in which those convolutions could be a level's heads."""
        rows = {conv.output[0]: self.reader.weight_and_bias(conv) for conv in convs}
        sources, count = {conv.output[0]: conv.input[0] for conv in convs}, self.num_classes

        def spec(box: str, classes: str, coding: str, *sizes: float) -> HeadSpec:
            ends = [_feature(self.reader, sources[name]) for name in (box, classes)]
            shared = set.intersection(*(upstream(self.reader.layers, [end.tensor]) for end in ends))
            return HeadSpec(stride, _feature(self.reader, self.names[max(shared)]), ends[0], ends[1], coding, sizes)

        widths = {name: len(weight) for name, (weight, _) in rows.items() if weight.shape[2:] == (1, 1)}
        for name, width in widths.items():
            if width == YOLOV5_ANCHORS * (5 + count):
                anchors = zip(*(np.split(array, YOLOV5_ANCHORS) for array in rows[name]), strict=True)
                parts = {"box": slice(4), "objectness": slice(4, 5), "out": slice(5, None)}
                by_anchor = ({key: (w[part], b[part]) for key, part in parts.items()} for w, b in anchors)
                yield [(spec(name, name, "anchor", 1.0, 1.0), layers) for layers in by_anchor]
        for box, classes in permutations(widths, 2):
            if widths[box] % 4 or widths[classes] != count:
                continue
            layers = {"box": rows[box], "out": rows[classes]}
            yield [(spec(box, classes, "bins", widths[box] // 4), layers)]
            for other, width in widths.items():
                if (widths[box], width, sources[other]) == (4, 1, sources[box]) and other != classes:
                    yield [(spec(box, classes, "offsets"), layers | {"objectness": rows[other]})]

    def _verify(self, spec: HeadSpec, layers: dict[str, Rows], expected: Tensor) -> YoloHead | None:
        """Return that head, if it gives those columns of the file's table."""
        level = self._features(spec.level.tensor)
        head = self._build(spec, layers)
        table = _to_table(head(level), spec.stride)
        if table.shape != expected.shape:
            return None
        if spec.coding == "anchor":  # so far of size 1, so the file's boxes are larger by the anchor's own size
            anchor = (expected[2:4].sum(1) / table[2:4].sum(1)).tolist()
            head = self._build(spec._replace(sizes=[round(side, 5) for side in anchor]), layers)
            table = _to_table(head(level), spec.stride)
        has_boxes = np.allclose(table[:4], expected[:4], **BOX_TOLERANCE)  # type: ignore[arg-type]
        has_scores = np.allclose(table[4:], expected[4:], **SCORE_TOLERANCE)  # type: ignore[arg-type]
        return head if has_boxes and has_scores else None

    def _features(self, tensor: int) -> Tensor:
        if tensor not in self.features:
            (self.features[tensor],) = _unfolded(Graph(self.reader.layers, [tensor]), self.reader)(self.image)
        return self.features[tensor]

    def _build(self, spec: HeadSpec, layers: dict[str, Rows]) -> YoloHead:
        head = YoloHead(self.reader.layers, spec, self.num_classes)
        _unfolded(head.towers, self.reader)
        for name, (weight, bias) in layers.items():
            head.get_submodule(name).load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        return head.eval()


def _to_table(maps: Tensor, stride: int) -> Tensor:
    """Return one image's map as YOLO's table: centre and size in pixels, then the scores."""
    before, after, logits = maps[0].flatten(1).split([2, 2, maps.shape[1] - 4])
    centres = torch.cartesian_prod(*map(torch.arange, maps.shape[2:])).flip(1).T + 0.5
    return torch.cat([(centres + (after - before) / 2) * stride, (before + after) * stride, logits.sigmoid()])
