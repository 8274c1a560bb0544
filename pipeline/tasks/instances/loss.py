"""The loss of each box's mask, at a few hundred sampled points.

So its cost doesn't grow with the input or the object, and an outline is learnt finer than the prototypes' cells.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from pipeline.tasks.boxes.loss import Assignment, flatten_maps, gather_cells

MASK_CELLS = 5  # the best of those that are assigned to a box
CROSS_ENTROPY_WEIGHT, DICE_WEIGHT = 3.0, 3.0


def mask_loss(
    maps: Sequence[Tensor], prototypes: Tensor, targets: Tensor, assignment: Assignment, input_size: Sequence[int]
) -> Tensor:
    """Return the cross-entropy and Dice loss. After its box, a target has x, y and `inside` for each point."""
    height, width = input_size
    x, y, inside = targets[..., 5:].unflatten(2, (-1, 3)).unbind(3)
    grid = torch.stack([2 * x / width - 1, 2 * y / height - 1], 3)
    sampled = F.grid_sample(prototypes, grid, padding_mode="border", align_corners=False).transpose(1, 2)
    stride = height / prototypes.shape[2]
    u = _box_coordinates(x, targets[..., 1:2], targets[..., 3:4], stride)
    v = _box_coordinates(y, targets[..., 2:3], targets[..., 4:5], stride)
    shape_terms = torch.stack([torch.ones_like(u), u, v, u * u, u * v, v * v], 2)
    weights, best = assignment.weights.topk(MASK_CELLS, dim=2)
    logits = gather_cells(flatten_maps(maps), assignment.cells.gather(2, best)) @ torch.cat([sampled, shape_terms], 2)

    is_counted, gt = (inside >= 0)[:, :, None], inside.clamp(min=0)[:, :, None]
    errors = (F.softplus(logits) - gt * logits) * is_counted
    cross_entropy = errors.sum(3) / is_counted.sum(3).clamp(min=1)
    scores = logits.sigmoid() * is_counted
    dice = 1 - (2 * (scores * gt).sum(3) + 1) / (scores.sum(3) + gt.sum(3) + 1)
    return ((CROSS_ENTROPY_WEIGHT * cross_entropy + DICE_WEIGHT * dice) * weights).sum() / weights.sum().clamp(min=0.1)


def _box_coordinates(positions: Tensor, start: Tensor, end: Tensor, stride: float) -> Tensor:
    """Map positions along one axis to -1 at the box's start and 1 at its end."""
    return (positions - (start + end) / 2) / ((end - start) / 2).clamp(min=stride)
