"""The loss of each box's mask, at a few hundred points.

So its cost doesn't grow with the input or the object, and an outline is learnt finer than the prototypes' cells.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from pipeline.tasks.boxes.loss import Assignment, flatten, pick

CELLS = 5  # of those that a box has won, the best
CROSS_ENTROPY_WEIGHT, DICE_WEIGHT = 3.0, 3.0


def mask_loss(
    maps: Sequence[Tensor], prototypes: Tensor, targets: Tensor, won: Assignment, size: Sequence[int]
) -> Tensor:
    """`size` is the input's height and width."""
    x, y, inside = targets[..., 5:].unflatten(2, (-1, 3)).unbind(3)
    grid = torch.stack([2 * x / size[1] - 1, 2 * y / size[0] - 1], 3)
    values = F.grid_sample(prototypes, grid, padding_mode="border", align_corners=False).transpose(1, 2)
    cell = size[0] / prototypes.shape[2]
    u, v = (
        _in_box(x, targets[..., 1:2], targets[..., 3:4], cell),
        _in_box(y, targets[..., 2:3], targets[..., 4:5], cell),
    )
    terms = torch.stack([torch.ones_like(u), u, v, u * u, u * v, v * v], 2)
    shares, best = won.weights.topk(CELLS, dim=2)
    logits = pick(flatten(maps), won.cells.gather(2, best)) @ torch.cat([values, terms], 2)

    counted, wanted = (inside >= 0)[:, :, None], inside.clamp(min=0)[:, :, None]
    errors = (F.softplus(logits) - wanted * logits) * counted
    cross_entropy = errors.sum(3) / counted.sum(3).clamp(min=1)
    scores = logits.sigmoid() * counted
    dice = 1 - (2 * (scores * wanted).sum(3) + 1) / (scores.sum(3) + wanted.sum(3) + 1)
    return ((CROSS_ENTROPY_WEIGHT * cross_entropy + DICE_WEIGHT * dice) * shares).sum() / shares.sum().clamp(min=0.1)


def _in_box(places: Tensor, start: Tensor, end: Tensor, cell: float) -> Tensor:
    """From -1 at the box's start to 1 at its end."""
    return (places - (start + end) / 2) / ((end - start) / 2).clamp(min=cell)
