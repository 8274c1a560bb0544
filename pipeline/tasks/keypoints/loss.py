"""The loss of each box's keypoints, on the cells that are assigned to the box."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from pipeline.tasks.boxes.loss import Assignment, flatten_maps, gather_cells

POINT_WEIGHT = 6.0


def keypoint_loss(maps: Sequence[Tensor], targets: Tensor, assignment: Assignment, sigmas: Tensor) -> dict[str, Tensor]:
    """Return the losses of the points' positions and of their scores.

    After its box, a target has x, y and a visibility for each point: 0 if unlabelled, negative if out of sight.
    """
    predicted = gather_cells(flatten_maps(maps), assignment.cells).unflatten(3, (len(sigmas), 3))
    start, end = assignment.boxes[..., None, :2], assignment.boxes[..., None, 2:]
    positions = (start + end) / 2 + predicted[..., :2] * (end - start)
    gt = targets[:, :, None, 5:].unflatten(3, (len(sigmas), 3))
    is_visible, is_labelled = gt[..., 2] > 0, gt[..., 2] != 0
    area = (targets[..., 3:5] - targets[..., 1:3]).prod(2).clamp(min=1)[..., None, None]
    errors = (positions - gt[..., :2]).square().sum(4) / (8 * area * sigmas**2)  # OKS is exp(-error)
    position_loss = (errors + 1e-4).sqrt().log1p()  # OKS itself has no gradient for a point that is far off
    oks = (-errors.detach()).exp() * is_visible
    score_loss = F.binary_cross_entropy_with_logits(predicted[..., 2], oks, reduction="none")

    def mean(losses: Tensor, is_counted: Tensor) -> Tensor:
        return ((losses * is_counted).sum(3) / is_counted.sum(3).clamp(min=1) * assignment.weights).sum()

    return {"points": POINT_WEIGHT * mean(position_loss, is_visible), "point_scores": mean(score_loss, is_labelled)}
