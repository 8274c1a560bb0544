"""Tiny detectors with the operators, heads and tables of YOLOX, YOLOv5 and YOLO11."""

import torch
from stand_ins import write_onnx
from torch import nn
from torch.nn import functional as F

FAMILIES = ("yolox", "yolov5", "yolo11")
STRIDES, WIDTH, BINS = (8, 16, 32), 8, 6
ANCHORS = torch.tensor([[1.25, 1.5], [2.0, 3.75], [4.125, 2.875]])  # in strides


def block(inputs=WIDTH, stride=1, groups=1, activation=nn.SiLU):
    conv = nn.Conv2d(inputs, WIDTH, 3, stride, 1, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(WIDTH, momentum=1.0), activation())


class TinyYolo(nn.Module):
    def __init__(self, family, classes, activation=nn.SiLU):
        super().__init__()
        self.family = family
        self.stem = block(12) if family == "yolox" else block(3, stride=2)
        self.stages = nn.ModuleList(block(stride=2, activation=activation) for _ in range(4))
        self.mix, self.qkv = block(2 * WIDTH), nn.Conv2d(WIDTH, 3 * WIDTH, 1)
        self.towers = nn.ModuleList(nn.ModuleList([block(), block(groups=WIDTH)]) for _ in STRIDES)
        rows = {"yolox": (4, classes, 1), "yolov5": (3 * (5 + classes),), "yolo11": (4 * BINS, classes)}[family]
        self.lasts = nn.ModuleList(nn.ModuleList(nn.Conv2d(WIDTH, count, 1) for count in rows) for _ in STRIDES)

    def attend(self, x):
        batch, _, height, width = x.shape
        query, key, value = self.qkv(x).view(batch, 2, -1, height * width).split(WIDTH // 2, 2)
        weights = (query.transpose(-2, -1) @ key * 0.5).softmax(-1)
        return x + (value @ weights.transpose(-2, -1)).view(batch, WIDTH, height, width)

    def forward(self, x):
        if self.family == "yolox":
            x = torch.cat([x[..., top::2, left::2] for left in (0, 1) for top in (0, 1)], 1)
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        coarse = self.attend(features[4]) if self.family == "yolo11" else F.max_pool2d(features[4], 5, 1, 2)
        middle = self.mix(torch.cat([F.interpolate(coarse, scale_factor=2.0), features[3]], 1))
        fine = features[2] + F.interpolate(middle, scale_factor=2.0)
        levels = zip([fine, middle, coarse], STRIDES, self.towers, self.lasts, strict=True)
        table = torch.cat([getattr(self, self.family)(*level) for level in levels], 2)
        return table if self.family == "yolo11" else table.transpose(1, 2)

    def yolox(self, x, _stride, towers, lasts):
        box, classes = towers[0](x), towers[1](x)
        return torch.cat([lasts[0](box), lasts[2](box).sigmoid(), lasts[1](classes).sigmoid()], 1).flatten(2)

    def yolov5(self, x, stride, _towers, lasts):
        rows = lasts[0](x).sigmoid().flatten(2).unflatten(1, (3, -1))
        centres, sizes = rows[:, :, :2] * 2 - 0.5 + grid(x), (rows[:, :, 2:4] * 2) ** 2 * ANCHORS[..., None]
        return torch.cat([centres * stride, sizes * stride, rows[:, :, 4:]], 2).transpose(1, 2).flatten(2)

    def yolo11(self, x, stride, towers, lasts):
        bins = lasts[0](towers[0](x)).flatten(2).unflatten(1, (4, BINS)).transpose(1, 2).softmax(1)
        before, after = F.conv2d(bins, torch.arange(BINS).float().view(1, BINS, 1, 1))[:, 0].chunk(2, 1)
        boxes = torch.cat([grid(x) + 0.5 + (after - before) / 2, before + after], 1) * stride
        return torch.cat([boxes, lasts[1](towers[1](x)).sigmoid().flatten(2)], 1)


def grid(x):
    rows, columns = torch.meshgrid(torch.arange(x.shape[2]), torch.arange(x.shape[3]), indexing="ij")
    return torch.stack([columns, rows]).flatten(1).float()


def write_tiny_yolo(path, family, classes, size=(64, 96), at=None, **options):
    """The weights depend on `size`. The file takes that too, unless it is exported `at` another."""
    torch.manual_seed(0)
    model = TinyYolo(family, len(classes), **options)
    model(torch.rand(4, 3, *size) * (255 if family == "yolox" else 1))  # which sets the BatchNorms
    return write_onnx(path, model, (1, 3, *(at or size)), {"names": repr(dict(enumerate(classes)))})
