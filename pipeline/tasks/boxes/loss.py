"""The detector's loss: dynamic label assignment, then a soft-target class loss and an IoU loss.

A box competes only for the cells around its centre on each level, so the cost grows with the boxes and not with
boxes times cells, and every shape is fixed, so a GPU is never waited for.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

PADDING, IGNORED = -1, -2  # labels of target rows that are not objects
WINDOW = 4  # candidate cells along each side
TOP_K = 10
SCORE_POWER, IOU_POWER = 0.5, 6.0
BOX_WEIGHT = 6.0


class Assignment(NamedTuple):
    """For each true box, its best cells: (batch, boxes, TOP_K)."""

    cells: Tensor
    weights: Tensor  # 0 for a cell that it didn't win; they sum to one over the batch
    boxes: Tensor  # what those cells predict


def flatten(maps: Sequence[Tensor]) -> Tensor:
    """As (batch, cells, channels)."""
    return torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1)


def detection_loss(maps: Sequence[Tensor], targets: Tensor, height: int) -> tuple[dict[str, Tensor], Assignment]:
    """`targets` is (batch, boxes, 5): a label, then a box in pixels of the input, which is `height` high."""
    strides = [height / level.shape[2] for level in maps]
    reach, logits = (part.contiguous() for part in flatten(maps).split([4, maps[0].shape[1] - 4], 2))
    centres, cell_strides = _cells(maps, strides)
    boxes = centres.repeat(1, 2) + reach * torch.cat([-cell_strides, -cell_strides, cell_strides, cell_strides], 1)
    labels, truth = targets[..., 0].long(), targets[..., 1:5]

    with torch.no_grad():
        cells, quality = assign(boxes, logits, labels, truth, _candidates(maps, strides, truth), centres)
        taken = torch.zeros_like(reach[..., 0]).scatter_add_(1, cells.flatten(1), quality.flatten(1)) > 0
        counted = taken | ~_ignored_cells(maps, strides, truth, labels == IGNORED)
        total = quality.sum().clamp(min=1)

    chosen = pick(boxes, cells)
    box_loss = (1 - _iou(chosen, truth[:, :, None], distance=True)) * quality
    # Binary cross-entropy is softplus(logit) - target * logit, and nearly every target is 0.
    class_loss = (F.softplus(logits).sum(2) * counted).sum() - (_own_logits(logits, cells, labels) * quality).sum()
    losses = {"class": class_loss / total, "box": BOX_WEIGHT * box_loss.sum() / total}
    return losses, Assignment(cells, quality / total, chosen.detach())


def assign(
    boxes: Tensor, logits: Tensor, labels: Tensor, truth: Tensor, candidates: tuple[Tensor, Tensor], centres: Tensor
) -> tuple[Tensor, Tensor]:
    """Each box's best cells and the score that each should learn, which is 0 for a cell that it didn't win."""
    cells, usable = candidates
    overlap = _iou(pick(boxes, cells), truth[:, :, None]).clamp(min=1e-3)
    scores = _own_logits(logits, cells, labels).sigmoid()
    fitness = scores**SCORE_POWER * overlap**IOU_POWER * (usable & (labels >= 0)[..., None])
    fitness, best = fitness.topk(TOP_K, dim=2)
    cells, overlap = cells.gather(2, best), overlap.gather(2, best) * (fitness > 0)
    # A cell that several boxes want goes to the one that it already fits best.
    highest = torch.zeros_like(logits[..., 0]).scatter_reduce_(1, cells.flatten(1), overlap.flatten(1), "amax")
    won = overlap >= highest.gather(1, cells.flatten(1)).view_as(cells)
    fitness, overlap = fitness * won, overlap * won
    return cells, fitness / fitness.amax(2, keepdim=True).clamp(min=1e-30) * overlap.amax(2, keepdim=True)


def _own_logits(logits: Tensor, cells: Tensor, labels: Tensor) -> Tensor:
    """The logit of each box's class, at each of its cells."""
    slots = cells * logits.shape[2] + labels.clamp(min=0)[..., None]
    return logits.flatten(1).gather(1, slots.flatten(1)).view_as(cells)


def _cells(maps: Sequence[Tensor], strides: Sequence[float]) -> tuple[Tensor, Tensor]:
    centres, cell_strides = [], []
    for level, stride in zip(maps, strides, strict=True):
        rows, columns = (torch.arange(side, device=level.device) + 0.5 for side in level.shape[2:])
        centres.append(torch.cartesian_prod(rows, columns).flip(1) * stride)
        cell_strides.append(torch.full_like(centres[-1][:, :1], stride))
    return torch.cat(centres), torch.cat(cell_strides)


def _candidates(maps: Sequence[Tensor], strides: Sequence[float], truth: Tensor) -> tuple[Tensor, Tensor]:
    """The cells around each box's centre, and which of them lie in the map and in the box."""
    middle, half = (truth[..., :2] + truth[..., 2:]) / 2, (truth[..., 2:] - truth[..., :2]) / 2
    half = half.clamp(min=strides[0])  # a box smaller than a cell still gets its nearest ones
    steps = torch.arange(WINDOW, device=truth.device)
    cells, usable, start = [], [], 0
    for level, stride in zip(maps, strides, strict=True):
        height, width = level.shape[2:]
        near = (middle / stride - WINDOW / 2).round().long()[..., None] + steps
        inside = (((near + 0.5) * stride - middle[..., None]).abs() < half[..., None]) & (near >= 0)
        x, y = near[:, :, 0, None, :], near[:, :, 1, :, None]
        usable.append((inside[:, :, 0, None, :] & inside[:, :, 1, :, None] & (x < width) & (y < height)).flatten(2))
        cells.append((start + y.clamp(0, height - 1) * width + x.clamp(0, width - 1)).flatten(2))
        start += height * width
    return torch.cat(cells, 2), torch.cat(usable, 2)


def _ignored_cells(maps: Sequence[Tensor], strides: Sequence[float], truth: Tensor, ignored: Tensor) -> Tensor:
    """Cells whose centre lies in a region that is neither object nor background."""
    masks = []
    for level, stride in zip(maps, strides, strict=True):
        y, x = ((torch.arange(side, device=level.device) + 0.5) * stride for side in level.shape[2:])
        rows = (y >= truth[..., 1:2]) & (y <= truth[..., 3:4]) & ignored[..., None]
        columns = (x >= truth[..., 0:1]) & (x <= truth[..., 2:3])
        masks.append((rows.float().transpose(1, 2) @ columns.float()).flatten(1) > 0)
    return torch.cat(masks, 1)


def pick(values: Tensor, cells: Tensor) -> Tensor:
    """The rows of (batch, cells, channels) for each box's cells."""
    channels = values.shape[2]
    return values.gather(1, cells.flatten(1)[..., None].expand(-1, -1, channels)).view(*cells.shape, channels)


def _iou(a: Tensor, b: Tensor, distance: bool = False) -> Tensor:
    """IoU, pair by pair. With `distance`, less the edges' offsets, which still pull on boxes that don't overlap."""
    size_a, size_b = (a[..., 2:] - a[..., :2]).clamp(min=0), b[..., 2:] - b[..., :2]
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    shared_area = shared[..., 0] * shared[..., 1]
    iou = shared_area / (size_a[..., 0] * size_a[..., 1] + size_b[..., 0] * size_b[..., 1] - shared_area + 1e-6)
    if not distance:
        return iou
    hull = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    return iou - (a - b).square().sum(-1) / (2 * hull.detach().square().sum(-1) + 1)
