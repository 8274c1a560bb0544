"""The segmenter's loss, taken at the logits' own stride: each cell learns the share of its pixels in each class."""

import torch
from torch import Tensor

IOU_WEIGHT = 2.0


def segmentation_loss(logits: Tensor, masks: Tensor) -> dict[str, Tensor]:
    """Return the cross-entropy and a soft IoU loss. In `masks`, a value past the classes, such as 255, is ignored."""
    targets = _soft_targets(masks, *logits.shape[1:])
    counted, log_scores = targets.sum(1, keepdim=True), logits.contiguous().log_softmax(1)
    scores = log_scores.exp()
    intersection, gt, predicted = (values.sum((0, 2, 3)) for values in (scores * targets, targets, scores * counted))
    # The IoU weighs a rare class as much as a common one, as the metric does.
    iou_losses = (1 - intersection / (gt + predicted - intersection + 1e-6)) * (gt > 0)
    return {
        "class": -(log_scores * targets).sum() / gt.sum().clamp(min=1),
        "iou": IOU_WEIGHT * iou_losses.sum() / (gt > 0).sum().clamp(min=1),
    }


def _soft_targets(masks: Tensor, class_count: int, rows: int, columns: int) -> Tensor:
    """Return the share of each cell's pixels in each class, for masks of (batch, height, width)."""
    height, width = masks.shape[1:]
    y, x = (torch.arange(side, device=masks.device) for side in (height, width))
    cells = (y * rows // height)[:, None] * columns + x * columns // width
    indices = (masks.long().clamp(max=class_count) * (rows * columns) + cells).flatten(1)
    shares = torch.zeros(len(masks), (class_count + 1) * rows * columns, device=masks.device)
    shares.scatter_add_(1, indices, shares.new_full((), rows * columns / (height * width)).expand(indices.shape))
    return shares.view(len(masks), -1, rows, columns)[:, :class_count]
