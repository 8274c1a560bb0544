"""The segmenter's loss, taken at the logits' own stride: each cell learns the share of its pixels in each class."""

import torch
from torch import Tensor

IOU_WEIGHT = 2.0


def segmentation_loss(logits: Tensor, masks: Tensor) -> dict[str, Tensor]:
    """`masks` is (batch, height, width). A number past the classes, such as 255, counts nowhere."""
    shares = _class_shares(masks, *logits.shape[1:])
    counted, log_scores = shares.sum(1, keepdim=True), logits.contiguous().log_softmax(1)
    scores = log_scores.exp()
    shared, true, said = (values.sum((0, 2, 3)) for values in (scores * shares, shares, scores * counted))
    # The IoU weighs a rare class as much as a common one, as the metric does.
    missed = (1 - shared / (true + said - shared + 1e-6)) * (true > 0)
    return {
        "class": -(log_scores * shares).sum() / true.sum().clamp(min=1),
        "iou": IOU_WEIGHT * missed.sum() / (true > 0).sum().clamp(min=1),
    }


def _class_shares(masks: Tensor, classes: int, rows: int, columns: int) -> Tensor:
    height, width = masks.shape[1:]
    y, x = (torch.arange(side, device=masks.device) for side in (height, width))
    cells = (y * rows // height)[:, None] * columns + x * columns // width
    slots = (masks.long().clamp(max=classes) * (rows * columns) + cells).flatten(1)
    shares = torch.zeros(len(masks), (classes + 1) * rows * columns, device=masks.device)
    shares.scatter_add_(1, slots, shares.new_full((), rows * columns / (height * width)).expand(slots.shape))
    return shares.view(len(masks), -1, rows, columns)[:, :classes]
