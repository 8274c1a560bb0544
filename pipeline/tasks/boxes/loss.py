"""The detector's loss: task-aligned label assignment, then a soft-target class loss and an IoU loss.

A box competes only for the cells around its centre on each level, so the cost grows with the boxes and not with
boxes times cells, and every shape is fixed, so a GPU is never waited for.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

IGNORED = -2  # the label of a region that is neither object nor background. Padding has -1
WINDOW = 4  # candidate cells along each side
TOP_K = 10
SCORE_POWER, IOU_POWER = 0.5, 6.0
BOX_WEIGHT = 6.0


class Assignment(NamedTuple):
    """The best cells of each true box, as (batch, boxes, TOP_K)."""

    cells: Tensor
    weights: Tensor  # 0 for a cell that it didn't win; they sum to one over the batch
    boxes: Tensor  # what those cells predict


def detection_loss(maps: Sequence[Tensor], targets: Tensor, height: int) -> tuple[dict[str, Tensor], Assignment]:
    """Return the class and box losses, and the assignment that other branches learn on.

    `targets` is (batch, boxes, 5 or more): a label, then a box in the pixels of the input, which is `height` high.
    """
    strides = [height / level.shape[2] for level in maps]
    distances, logits = (part.contiguous() for part in flatten_maps(maps).split([4, maps[0].shape[1] - 4], 2))
    centres, cell_strides = _anchor_points(maps, strides)
    boxes = centres.repeat(1, 2) + distances * torch.cat([-cell_strides, -cell_strides, cell_strides, cell_strides], 1)
    labels, gt_boxes = targets[..., 0].long(), targets[..., 1:5]

    with torch.no_grad():
        cells, quality = _assign(boxes, logits, labels, gt_boxes, *_candidate_cells(maps, strides, gt_boxes))
        is_positive = torch.zeros_like(distances[..., 0]).scatter_add_(1, cells.flatten(1), quality.flatten(1)) > 0
        is_counted = is_positive | ~_ignored_cells(maps, strides, gt_boxes, labels == IGNORED)
        total = quality.sum().clamp(min=1)

    assigned_boxes = gather_cells(boxes, cells)
    box_loss = (1 - _distance_iou(assigned_boxes, gt_boxes[:, :, None])) * quality
    # Binary cross-entropy is softplus(logit) - target * logit, and nearly every target is 0.
    class_loss = (F.softplus(logits).sum(2) * is_counted).sum() - (_gt_logits(logits, cells, labels) * quality).sum()
    losses = {"class": class_loss / total, "box": BOX_WEIGHT * box_loss.sum() / total}
    return losses, Assignment(cells, quality / total, assigned_boxes.detach())


def flatten_maps(maps: Sequence[Tensor]) -> Tensor:
    """Join the levels as (batch, cells, channels)."""
    return torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1)


def gather_cells(values: Tensor, cells: Tensor) -> Tensor:
    """Return the rows of (batch, cells, channels) at each box's cells."""
    channels = values.shape[2]
    return values.gather(1, cells.flatten(1)[..., None].expand(-1, -1, channels)).view(*cells.shape, channels)


def _assign(
    boxes: Tensor, logits: Tensor, labels: Tensor, gt_boxes: Tensor, cells: Tensor, is_usable: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each box's best cells, and the score that each should learn, which is 0 for a cell that it didn't win."""
    iou = _iou(gather_cells(boxes, cells), gt_boxes[:, :, None]).clamp(min=1e-3)
    scores = _gt_logits(logits, cells, labels).sigmoid()
    alignment = scores**SCORE_POWER * iou**IOU_POWER * (is_usable & (labels >= 0)[..., None])
    alignment, best = alignment.topk(TOP_K, dim=2)
    cells, iou = cells.gather(2, best), iou.gather(2, best) * (alignment > 0)
    # A cell that several boxes want goes to the one that it already fits best.
    max_iou = torch.zeros_like(logits[..., 0]).scatter_reduce_(1, cells.flatten(1), iou.flatten(1), "amax")
    is_won = iou >= max_iou.gather(1, cells.flatten(1)).view_as(cells)
    alignment, iou = alignment * is_won, iou * is_won
    return cells, alignment / alignment.amax(2, keepdim=True).clamp(min=1e-30) * iou.amax(2, keepdim=True)


def _gt_logits(logits: Tensor, cells: Tensor, labels: Tensor) -> Tensor:
    """Return the logit of each box's class, at each of its cells."""
    indices = cells * logits.shape[2] + labels.clamp(min=0)[..., None]
    return logits.flatten(1).gather(1, indices.flatten(1)).view_as(cells)


def _anchor_points(maps: Sequence[Tensor], strides: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Return each cell's centre, as x, y in the input's pixels, and its stride."""
    centres, cell_strides = [], []
    for level, stride in zip(maps, strides, strict=True):
        rows, columns = (torch.arange(side, device=level.device) + 0.5 for side in level.shape[2:])
        centres.append(torch.cartesian_prod(rows, columns).flip(1) * stride)
        cell_strides.append(torch.full_like(centres[-1][:, :1], stride))
    return torch.cat(centres), torch.cat(cell_strides)


def _candidate_cells(maps: Sequence[Tensor], strides: Sequence[float], gt_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cells around each box's centre, and which of them lie in the map and in the box."""
    centre, half_size = (gt_boxes[..., :2] + gt_boxes[..., 2:]) / 2, (gt_boxes[..., 2:] - gt_boxes[..., :2]) / 2
    half_size = half_size.clamp(min=strides[0])  # a box smaller than a cell still gets its nearest ones
    steps = torch.arange(WINDOW, device=gt_boxes.device)
    cells, is_usable, start = [], [], 0
    for level, stride in zip(maps, strides, strict=True):
        height, width = level.shape[2:]
        near = (centre / stride - WINDOW / 2).round().long()[..., None] + steps
        inside = (((near + 0.5) * stride - centre[..., None]).abs() < half_size[..., None]) & (near >= 0)
        x, y = near[:, :, 0, None, :], near[:, :, 1, :, None]
        is_usable.append((inside[:, :, 0, None, :] & inside[:, :, 1, :, None] & (x < width) & (y < height)).flatten(2))
        cells.append((start + y.clamp(0, height - 1) * width + x.clamp(0, width - 1)).flatten(2))
        start += height * width
    return torch.cat(cells, 2), torch.cat(is_usable, 2)


def _ignored_cells(maps: Sequence[Tensor], strides: Sequence[float], gt_boxes: Tensor, is_ignored: Tensor) -> Tensor:
    """Return whether each cell's centre lies in a region to ignore."""
    masks = []
    for level, stride in zip(maps, strides, strict=True):
        y, x = ((torch.arange(side, device=level.device) + 0.5) * stride for side in level.shape[2:])
        rows = (y >= gt_boxes[..., 1:2]) & (y <= gt_boxes[..., 3:4]) & is_ignored[..., None]
        columns = (x >= gt_boxes[..., 0:1]) & (x <= gt_boxes[..., 2:3])
        masks.append((rows.float().transpose(1, 2) @ columns.float()).flatten(1) > 0)
    return torch.cat(masks, 1)


def _iou(a: Tensor, b: Tensor) -> Tensor:
    size_a, size_b = (a[..., 2:] - a[..., :2]).clamp(min=0), b[..., 2:] - b[..., :2]
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    intersection = shared[..., 0] * shared[..., 1]
    return intersection / (size_a[..., 0] * size_a[..., 1] + size_b[..., 0] * size_b[..., 1] - intersection + 1e-6)


def _distance_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU less the edges' offsets, which still pull on boxes that don't overlap."""
    iou = _iou(a, b)
    hull = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    return iou - (a - b).square().sum(-1) / (2 * hull.detach().square().sum(-1) + 1)
