"""Models as other programs export them."""

import onnx
import torch
from torch import nn
from torchvision.ops import nms

DFL_BINS = 16


class YoloWrapper(nn.Module):
    """Our detector in a YOLO11 export's form: pixels in 0..1; edges as a softmax over bins; one table of results."""

    def __init__(self, detector, tail=False):
        super().__init__()
        self.detector, self.tail, self.dfl = detector, tail, nn.Conv2d(DFL_BINS, 1, 1, bias=False)
        self.dfl.weight.data = torch.arange(DFL_BINS).float().view(1, DFL_BINS, 1, 1) - 2

    def forward(self, images):
        maps, cells = self.detector((images - 0.45) / 0.25), []
        for level, stride in zip(maps, (8, 16, 32), strict=True):
            y, x = torch.meshgrid(*(torch.arange(side) + 0.5 for side in level.shape[2:]), indexing="ij")
            cells.append(torch.stack([x, y, torch.full_like(x, stride)]).flatten(1))
        flat, (centres, strides) = torch.cat([level.flatten(2) for level in maps], 2), torch.cat(cells, 1).split(2)
        distances = self.dfl((-2 * (flat[:, None, :4] - self.dfl.weight).square()).softmax(1))[:, 0]
        start, end, scores = (
            (centres - distances[:, :2]) * strides,
            (centres + distances[:, 2:]) * strides,
            flat[:, 4:].sigmoid(),
        )
        if not self.tail:
            return torch.cat([(start + end) / 2, end - start, scores], 1)
        rows = torch.cat([start, end, scores], 1)[0].T
        return rows[nms(rows[:, :4], rows[:, 4:].amax(1), 0.5)]


def write_onnx(path, model, shape, metadata=(), opset=17, **options):
    torch.onnx.export(
        model.eval(), torch.rand(shape), path, input_names=["images"], dynamo=False, opset_version=opset, **options
    )
    onnx.helper.set_model_props(saved := onnx.load(path), dict(metadata))
    onnx.save(saved, path)
    return path


def write_yolo(path, task, tail=False):
    metadata = {"names": repr(dict(enumerate(task.classes))), "imgsz": "[64, 96]", "task": "detect"}
    dynamic = {"images": {0: "batch", 2: "height", 3: "width"}}
    return write_onnx(path, YoloWrapper(task.model, tail), (1, 3, 64, 96), metadata, dynamic_axes=dynamic)
